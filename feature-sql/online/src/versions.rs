//! The encoding of a stored value: a sequence of versions, newest first.
//!
//! A version is the run (4 bytes), one more than the length of its bytes or 0 for a tombstone
//! (4 bytes), and the bytes. All numbers are little-endian.

use std::collections::BTreeSet;

use crate::Error;

/// A run, and the value that it wrote or `None` for a tombstone.
pub type Version<'a> = (u32, Option<&'a [u8]>);

/// Decodes the versions of a stored value, newest first.
pub fn versions(mut bytes: &[u8]) -> impl Iterator<Item = Result<Version<'_>, Error>> {
    std::iter::from_fn(move || {
        // Taking the bytes ends the iteration after a version that is damaged.
        let rest = Some(std::mem::take(&mut bytes)).filter(|rest| !rest.is_empty())?;
        let version = rest.split_first_chunk().and_then(|(run, rest)| {
            let (length, rest) = rest
                .split_first_chunk()
                .map(|(length, rest)| (u32::from_le_bytes(*length), rest))?;
            let value;
            (value, bytes) = rest.split_at_checked(length.saturating_sub(1) as usize)?;
            Some((u32::from_le_bytes(*run), (length > 0).then_some(value)))
        });
        Some(version.ok_or(Error::Damaged))
    })
}

/// Appends one encoded version.
pub fn push_version(bytes: &mut Vec<u8>, (run, value): Version) {
    bytes.extend(run.to_le_bytes());
    bytes.extend(
        value
            .map_or(0, |value| value.len() as u32 + 1)
            .to_le_bytes(),
    );
    bytes.extend(value.unwrap_or_default());
}

/// The run that removed a key, if the newest version in its stored value is a tombstone.
pub fn removed_in(bytes: &[u8]) -> Option<u32> {
    if let Some(Ok((run, None))) = versions(bytes).next() {
        Some(run)
    } else {
        None
    }
}

pub fn decode_key_list(list: &[u8]) -> Result<BTreeSet<Vec<u8>>, Error> {
    versions(list)
        .map(|version| Ok(version?.1.unwrap_or_default().to_vec()))
        .collect()
}

pub fn encode_key_list(keys: &BTreeSet<Vec<u8>>) -> Vec<u8> {
    let mut list = Vec::new();
    for key in keys {
        push_version(&mut list, (0, Some(key)));
    }
    list
}
