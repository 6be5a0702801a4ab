//! The bar that a terminal shows while a statement takes long.

use std::convert::Infallible;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use tarn_engine::Session;

/// How long a statement runs before the bar appears.
const DELAY: Duration = Duration::from_secs(1);
/// How often the bar is drawn again.
const FRAME: Duration = Duration::from_millis(100);
const WIDTH: usize = 30;

/// Wipes the bar however the work ends.
struct Drawn;

impl Drop for Drawn {
    fn drop(&mut self) {
        let _ = write!(std::io::stderr(), "\r\x1b[K");
    }
}

/// Waits for `work`, which is part of a statement that started at `began` and prints nothing.
pub async fn watch<T>(session: &Session, began: Instant, work: impl Future<Output = T>) -> T {
    if !std::io::stderr().is_terminal() {
        return work.await;
    }
    tokio::select! {
        biased;
        done = work => done,
        never = draw(session, began) => match never {},
    }
}

/// Draws the bar until the future is dropped.
async fn draw(session: &Session, began: Instant) -> Infallible {
    tokio::time::sleep(DELAY.saturating_sub(began.elapsed())).await;
    let _drawn = Drawn;
    loop {
        let elapsed = began.elapsed();
        // Where the share is unknown, a block runs along the bar.
        let (filled, label) = match session.progress() {
            Some(share) => (
                0..(share * WIDTH as f64) as usize,
                format!(", {:.0}% read", (share * 100.0).floor()),
            ),
            None => {
                let start = (elapsed.as_millis() / FRAME.as_millis()) as usize % WIDTH;
                (start..start + 3, String::new())
            }
        };
        let bar: String = (0..WIDTH)
            .map(|cell| if filled.contains(&cell) { '█' } else { '░' })
            .collect();
        let _ = write!(
            std::io::stderr(),
            "\r{bar} {:.1} s{label}\x1b[K",
            elapsed.as_secs_f64()
        );
        tokio::time::sleep(FRAME).await;
    }
}
