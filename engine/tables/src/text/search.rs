//! Searches that look at eight bytes at a time. Cells are too short for a call of `memchr` to pay.

const ONES: u64 = u64::from_le_bytes([1; 8]);

/// The number of `bytes` before the first that is one of `ends`, or all of them.
#[inline(always)]
pub fn length_before(bytes: &[u8], ends: [u8; 3]) -> usize {
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, &word) in words.iter().enumerate() {
        // Sets the top bit of the first byte that equals `wanted`, and of none before it.
        let find = |wanted: u8| {
            let differences = u64::from_le_bytes(word) ^ (ONES * u64::from(wanted));
            differences.wrapping_sub(ONES) & !differences & (ONES << 7)
        };
        let found = find(ends[0]) | find(ends[1]) | find(ends[2]);
        if found != 0 {
            return 8 * index + found.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len()
        + rest
            .iter()
            .position(|byte| ends.contains(byte))
            .unwrap_or(rest.len())
}

/// The number of digits that `bytes` start with. A loop over single bytes would end in a branch that
/// is often mispredicted.
#[inline(always)]
pub fn leading_digits(bytes: &[u8]) -> usize {
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, &word) in words.iter().enumerate() {
        // The digits become 0 to 9. Adding 0x76 sets the top bit of the first byte that is greater.
        let values = u64::from_le_bytes(word) ^ (ONES * u64::from(b'0'));
        let others = (values | values.wrapping_add(ONES * 0x76)) & (ONES << 7);
        if others != 0 {
            return 8 * index + others.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + rest.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// The positions of three bytes in a text. They are found 64 bytes at a time, so that the search for
/// one does not wait for the one before.
pub struct Positions<'a> {
    bytes: &'a [u8],
    wanted: [u8; 3],
    /// Where the next block starts, and a bit for each position in the one before that is left.
    next_block: usize,
    found: u64,
}

impl<'a> Positions<'a> {
    pub fn new(bytes: &'a [u8], wanted: [u8; 3]) -> Self {
        Self {
            bytes,
            wanted,
            next_block: 0,
            found: 0,
        }
    }

    /// A bit for each of up to 64 `bytes` that is wanted.
    #[inline(always)]
    fn search(&self, bytes: &[u8]) -> u64 {
        let Some(block) = bytes.first_chunk::<64>() else {
            return bytes.iter().rfold(0, |found, byte| {
                found << 1 | u64::from(self.wanted.contains(byte))
            });
        };
        let is_wanted = block.map(|byte| {
            u8::from(byte == self.wanted[0])
                | u8::from(byte == self.wanted[1])
                | u8::from(byte == self.wanted[2])
        });

        // The product has the lowest bit of each of a word's bytes in its top byte.
        let words = is_wanted.as_chunks::<8>().0.iter();
        words.rfold(0, |found, &word| {
            found << 8 | u64::from_le_bytes(word).wrapping_mul(0x0102_0408_1020_4080) >> 56
        })
    }
}

impl Iterator for Positions<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.found == 0 {
            self.found = self.search(self.bytes.get(self.next_block..)?);
            self.next_block += 64;
        }
        let position = self.next_block - 64 + self.found.trailing_zeros() as usize;
        self.found &= self.found - 1;
        Some(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_search_finds_what_a_loop_over_bytes_does() {
        let alphabet = b",\n\r-019/:a\xc3\xff";
        for seed in 0..600_usize {
            let byte = |at: usize| alphabet[(at * at * (seed + 7) / 5 + seed) % alphabet.len()];
            let bytes = Vec::from_iter((0..seed / 3).map(byte));
            let wanted = *b",\n\r";
            let expected =
                Vec::from_iter((0..bytes.len()).filter(|&at| wanted.contains(&bytes[at])));
            assert_eq!(Vec::from_iter(Positions::new(&bytes, wanted)), expected);
            assert_eq!(
                length_before(&bytes, wanted),
                expected.first().copied().unwrap_or(bytes.len())
            );

            let number = [&b"12345678901234567890"[..seed % 20], &bytes].concat();
            assert_eq!(
                leading_digits(&number),
                number
                    .iter()
                    .take_while(|byte| byte.is_ascii_digit())
                    .count()
            );
        }
    }
}
