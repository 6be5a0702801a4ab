//! Golden files and end-to-end tests of Tarn
