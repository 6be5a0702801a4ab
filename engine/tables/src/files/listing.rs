//! Which files a path stands for.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use object_store::path::Path as ObjectPath;
use tarn_common::{Error, Result, same_name};

use super::Format;
use super::format::DELTA_LOG;
use super::remote::{self, RemoteObject};
use crate::Location;

/// What a partition folder has in place of a NULL.
pub const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// Guards against links that lead in a circle.
const MAX_DEPTH: usize = 32;

/// The data files at a path, in the order of their names.
#[derive(Debug)]
pub struct Listing {
    pub format: Format,
    pub files: Vec<DataFile>,
    /// From folders named `column=value`.
    pub partition_columns: Vec<Field>,
}

/// One file of a [`Listing`].
#[derive(Debug, Clone)]
pub struct DataFile {
    pub path: PathBuf,
    /// Set unless it is on this machine; then `path` is its URL.
    pub object: Option<RemoteObject>,
    pub compression: FileCompressionType,
    /// One for each of [`Listing::partition_columns`].
    pub partition_values: Vec<ScalarValue>,
}

impl DataFile {
    /// Its bytes, uncompressed. Blocks.
    pub fn open(&self) -> Result<Box<dyn std::io::Read + Send>> {
        Ok(match &self.object {
            Some(object) => self.compression.convert_read(object.reader()?)?,
            None => self.compression.convert_read(fs::File::open(&self.path)?)?,
        })
    }
}

/// The files at a local path, and whether it is a folder.
fn local_paths(location: &Path) -> Result<(Vec<PathBuf>, bool)> {
    let shown = location.display();
    let mut paths = Vec::new();
    if location.is_dir() {
        walk(location, 0, &mut paths).map_err(|error| error.within(&shown))?;
    } else if location.is_file() {
        paths.push(location.to_owned());
    } else if location.exists() {
        return Err(Error::new(format!(
            "{shown} is a pipe or a device, and only a file can be read more than once"
        )));
    } else {
        let matches = glob::glob(&location.to_string_lossy())
            .into_iter()
            .flatten()
            .flatten();
        paths.extend(matches.filter(|path| path.is_file()));
    }
    Ok((paths, location.is_dir()))
}

impl Listing {
    /// Whether folders give the column `name`. Some writers keep it in the files as well, and the
    /// folders' values take precedence.
    pub fn is_partition_column(&self, name: &str) -> bool {
        let mut columns = self.partition_columns.iter();
        columns.any(|column| same_name(column.name(), name))
    }

    /// Lists the file, folder or pattern `source`. Without a `format`, the extensions decide it.
    pub async fn of(source: &Location, format: Option<Format>) -> Result<Self> {
        // Find every file, and the folder below which the path does not spell out their names.
        let location = &source.to_path();
        let mut objects = BTreeMap::new();
        let mut tables = BTreeSet::new();
        let (mut paths, is_folder) = match source {
            Location::Local(path) => local_paths(path)?,
            Location::Remote { bucket, .. } => {
                let found = remote::objects(source).await?;
                let url = |path: &ObjectPath| PathBuf::from(format!("{bucket}{path}"));
                tables.extend(found.delta_tables.iter().map(url));
                let listed = found.objects.into_iter();
                objects.extend(listed.map(|object| (url(&object.meta.location), object)));
                let paths = objects.keys().cloned().collect();
                (paths, found.is_folder && !objects.is_empty())
            }
        };
        let is_one_file = paths.first() == Some(location);
        let base = match is_folder || is_one_file {
            true => location.clone(),
            false => location
                .iter()
                .take_while(|part| !has_wildcard(part))
                .collect(),
        };
        if let Some(table) = tables
            .iter()
            .find(|table| is_folder && table.starts_with(&base))
        {
            return Err(nested_table(table));
        }
        paths.retain(|path| !is_hidden_below(path, &base, location));
        if paths.is_empty() && !is_folder {
            return Err(Error::new(format!("there is no file or folder {source}")));
        }
        paths.sort();

        // Choose the format, and keep only a folder's files of that format.
        let named_formats: BTreeSet<Format> =
            paths.iter().filter_map(|path| describe(path).0).collect();
        let is_text = |path: &Path| has_extension(path, "txt");
        let format = match (format, Vec::from_iter(&named_formats).as_slice()) {
            (Some(format), _) | (None, &[&format]) => format,
            (None, []) if paths.iter().any(|path| is_text(path)) => Format::Csv,
            (None, found) => {
                let why = if found.is_empty() {
                    "no file there has the extension of Parquet, CSV, JSON or Arrow"
                } else {
                    "it holds files of several formats"
                };
                return Err(
                    Error::new(format!("cannot tell how to read {source}: {why}")).with_help([
                        "use read_csv or read_json, a pattern such as 'folder/*.csv', \
                     or CREATE EXTERNAL TABLE ... STORED AS",
                    ]),
                );
            }
        };
        if is_folder {
            // Beside files that name their format, a `.txt` or a README is a note and not data.
            let unnamed = |path: &Path| {
                let is_bare =
                    path.extension().is_none() || (format == Format::Csv && is_text(path));
                is_numbered_part(path) || (is_bare && !named_formats.contains(&format))
            };
            if let Some(path) = paths.iter().find(|path| is_doubtful(path, format)) {
                return Err(doubtful_file(path, format));
            }
            paths.retain(|path| describe(path).0 == Some(format) || unnamed(path));
        }
        if paths.is_empty() {
            return Err(Error::new(format!(
                "there is no {} file in {source}",
                format.as_str()
            )));
        }

        // A Delta table's folder also has the files whose rows were deleted.
        if format == Format::Parquet && !is_one_file {
            let folders: BTreeSet<&Path> = paths
                .iter()
                .flat_map(|path| path.ancestors().skip(1))
                .collect();
            let is_table = |folder: &&Path| match source {
                Location::Local(_) => folder.join(DELTA_LOG).is_dir(),
                Location::Remote { .. } => tables.contains(*folder),
            };
            if let Some(table) = folders.into_iter().find(is_table) {
                return Err(nested_table(table));
            }
        }

        // Derive the partition columns from the folders, and give each file its values.
        let pairs: Vec<_> = paths
            .iter()
            .map(|path| partition_pairs(path.strip_prefix(&base).ok().and_then(Path::parent)))
            .collect();
        let mut partition_columns: Vec<Field> = Vec::new();
        for (name, _) in pairs.iter().flatten() {
            if partition_columns.iter().all(|column| column.name() != name) {
                let values = pairs
                    .iter()
                    .flatten()
                    .filter(|pair| pair.0 == *name)
                    .filter_map(|pair| pair.1.as_deref());
                partition_columns.push(Field::new(name, partition_type(values), true));
            }
        }
        let files = paths.into_iter().zip(pairs).map(|(path, pairs)| {
            let mut values: BTreeMap<_, _> = pairs.into_iter().collect();
            let partition_values = partition_columns.iter().map(|column| {
                ScalarValue::Utf8(values.remove(column.name()).flatten())
                    .cast_to(column.data_type())
            });
            Ok(DataFile {
                compression: describe(&path).1,
                object: objects.remove(&path),
                partition_values: partition_values.collect::<Result<_, _>>()?,
                path,
            })
        });
        Ok(Self {
            format,
            files: files.collect::<Result<_>>()?,
            partition_columns,
        })
    }
}

/// Whether `path` is a marker such as `_SUCCESS`, or something that an editor or an office program
/// left behind.
fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.')
        || name.starts_with("~$")
        || (name.starts_with('_') && !name.contains('=') && describe(path).0.is_none())
}

fn has_wildcard(part: &OsStr) -> bool {
    part.to_string_lossy().contains(['*', '?', '['])
}

/// Whether `path` or a folder of it below `base` is hidden, and not spelled out in `pattern`.
fn is_hidden_below(path: &Path, base: &Path, pattern: &Path) -> bool {
    let mut parts = path.strip_prefix(base).into_iter().flatten();
    parts.any(|part| is_hidden(Path::new(part)) && !pattern.iter().any(|named| named == part))
}

/// Whether `path` is named as Hive, Trino and Hadoop name their data files, which do not tell
/// their format: `000000_0`, `part-r-00000.gz`.
fn is_numbered_part(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (extension, _) = extensions(path);
    let is_bare = ["", "snappy", "deflate", "lz4"].contains(&&*extension)
        || extension.ends_with(|c: char| c.is_ascii_digit()) && name.starts_with("part-");
    // Hive writes an empty file for a bucket that has no rows.
    let is_empty = || fs::metadata(path).is_ok_and(|file| file.len() == 0);
    is_bare && name.contains(|c: char| c.is_ascii_digit()) && !is_empty()
}

/// Whether `path` may hold rows in `format` although its name goes on after the extension, as that
/// of a rotated file or an archive does: `sales.csv.1`, `sales.csv.2024-01-31.gz`, `sales.csv.zip`.
fn is_doubtful(path: &Path, format: Format) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let names_format = |part: &str| Format::named(&part.to_lowercase()) == Some(format);
    let (extension, _) = extensions(path);
    let is_rotated = extension
        .chars()
        .all(|c| c.is_ascii_digit() || "-_".contains(c));
    let is_archive = ["zip", "7z", "tar", "br", "lz4", "snappy", "deflate"].contains(&&*extension);
    name.split('.').skip(1).any(names_format)
        && (is_rotated || is_archive)
        && !is_numbered_part(path)
}

fn doubtful_file(path: &Path, format: Format) -> Error {
    let format = format.as_str();
    Error::new(format!(
        "{} may hold rows too, but its name does not end as that of a {format} file",
        path.display()
    ))
    .with_help([format!(
        "unpack or rename it, or leave it out with a pattern such as 'folder/*.{format}'"
    )])
}

fn nested_table(folder: &Path) -> Error {
    Error::new(format!(
        "{} is a Delta table, which has to be read on its own",
        folder.display()
    ))
}

/// Appends the files under `folder` to `paths`. A Delta table among them is an error.
fn walk(folder: &Path, depth: usize, paths: &mut Vec<PathBuf>) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::new(format!(
            "{} is nested past the limit of {MAX_DEPTH} folders",
            folder.display()
        )));
    }
    if folder.join(DELTA_LOG).is_dir() {
        return Err(nested_table(folder));
    }
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if is_hidden(&path) => {}
            path if path.is_dir() => walk(&path, depth + 1, paths)?,
            path => paths.push(path),
        }
    }
    Ok(())
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension()
        .is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

/// A file's extension in lower case, and the name of the compression that a further one stands for.
pub fn extensions(path: &Path) -> (String, Option<&'static str>) {
    let compressions = [
        ("gz", "gzip"),
        ("bz2", "bzip2"),
        ("xz", "xz"),
        ("zst", "zstd"),
    ];
    let compression = compressions
        .into_iter()
        .find(|(extension, _)| has_extension(path, extension))
        .map(|(_, name)| name);
    let inner = if compression.is_some() {
        path.with_extension("")
    } else {
        path.to_owned()
    };
    (
        inner
            .extension()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase(),
        compression,
    )
}

/// What a file's name says of it.
fn describe(path: &Path) -> (Option<Format>, FileCompressionType) {
    let (extension, compression) = extensions(path);
    let compression = compression
        .and_then(|name| name.parse().ok())
        .unwrap_or(FileCompressionType::UNCOMPRESSED);
    (
        Format::named(&extension).filter(|format| *format != Format::Delta),
        compression,
    )
}

/// The column and the value of each folder named `column=value`, with percent escapes decoded.
fn partition_pairs(folders: Option<&Path>) -> Vec<(String, Option<String>)> {
    let pair = |folder: &OsStr| {
        // The form decoder reads + as a space, and & and = as separators; a folder's name does not.
        let escaped = folder.to_str()?.split_once('=').map(|(name, value)| {
            [name, value].map(|part| {
                part.replace('+', "%2B")
                    .replace('&', "%26")
                    .replace('=', "%3D")
            })
        })?;
        let (name, value) = url::form_urlencoded::parse(escaped.join("=").as_bytes())
            .into_owned()
            .next()?;
        Some((name, (escaped[1] != NULL_PARTITION).then_some(value)))
    };
    folders.into_iter().flatten().filter_map(pair).collect()
}

/// The type of a partition column. It is an integer, a date or a timestamp only if every value is
/// written as that type prints it, so `007` stays text.
fn partition_type<'a>(values: impl Iterator<Item = &'a str> + Clone) -> DataType {
    if values.clone().all(|value| {
        value
            .parse::<i64>()
            .is_ok_and(|number| number.to_string() == value)
    }) {
        DataType::Int64
    } else if values.clone().all(|value| {
        value
            .parse::<chrono::NaiveDate>()
            .is_ok_and(|date| date.to_string() == value)
    }) {
        DataType::Date32
    } else {
        let timestamps =
            [None, Some("UTC".into())].map(|zone| DataType::Timestamp(TimeUnit::Microsecond, zone));
        let fits = |to: &DataType| values.clone().all(|value| is_printed_as(value, to));
        timestamps.into_iter().find(fits).unwrap_or(DataType::Utf8)
    }
}

/// Whether `text` is just what a value of this type gives when it is cast to text.
fn is_printed_as(text: &str, data_type: &DataType) -> bool {
    let text = ScalarValue::from(text);
    let printed = text
        .cast_to(data_type)
        .and_then(|value| value.cast_to(&DataType::Utf8));
    printed.is_ok_and(|printed| printed == text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_with_leading_zeros_stays_text() {
        assert_eq!(partition_type(["7", "-1"].into_iter()), DataType::Int64);
        assert_eq!(partition_type(["7", "007"].into_iter()), DataType::Utf8);
        assert_eq!(partition_type(["2024-01-31"].into_iter()), DataType::Date32);
    }

    #[test]
    fn a_plus_in_a_partition_folder_is_not_a_space() {
        let pairs = partition_pairs(Some(Path::new("plain/k=a+b%20c")));
        assert_eq!(pairs, [("k".to_owned(), Some("a+b c".to_owned()))]);
    }
}
