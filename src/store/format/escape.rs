//! Escapes a page as a JSON string. Outside the kernel and the HTTP client, this is the largest cost of a healthy run.
//!
//! HTML has a quote about every twenty bytes. serde_json starts a new search after each one. This code inserts the
//! backslashes with SIMD instructions, and has no branch that depends on where they go.

use fearless_simd::{Level, dispatch, mask8x64, prelude::*, u8x16, u8x64, u64x2};

const BLOCK: usize = 64;
/// The output is collected in a stack buffer of this size, which has spare room so that stores may overshoot.
const SCRATCH: usize = 4096;

/// The bytes that are written as a backslash and a letter, with that letter. Their low four bits all differ.
const SHORT_ESCAPES: [[u8; 2]; 5] = [*b"\"\"", *b"\\\\", *b"\nn", *b"\rr", *b"\tt"];

/// Those bytes and their letters by their low four bits.
const BY_LOW_BITS: [[u8; 16]; 2] = {
    // No byte matches an unused entry, since the entry's low bits are not its index.
    let mut tables = [[1; 16]; 2];
    let mut index = 0;
    tables[0][1] = 0;
    while index < SHORT_ESCAPES.len() {
        let [byte, letter] = SHORT_ESCAPES[index];
        tables[0][byte as usize % 16] = byte;
        tables[1][byte as usize % 16] = letter;
        index += 1;
    }
    tables
};

/// For each choice among eight bytes, the shuffle that puts byte 8, a backslash, in front of each chosen one.
static SPREADS: [[u8; 16]; 256] = {
    let mut spreads = [[8; 16]; 256];
    let mut chosen = 0;
    while chosen < spreads.len() {
        let mut from = 0;
        let mut to = 0;
        while from < 8 {
            to += (chosen >> from) & 1;
            spreads[chosen][to] = from as u8;
            from += 1;
            to += 1;
        }
        chosen += 1;
    }
    spreads
};

/// Appends `text`, in quotes.
pub fn quote(text: &str, line: &mut Vec<u8>) {
    quote_with(Level::new(), text, line);
}

fn quote_with(level: Level, text: &str, line: &mut Vec<u8>) {
    line.push(b'"');
    let (blocks, rest) = text.as_bytes().as_chunks();
    dispatch!(level, simd => escape_blocks(simd, blocks, line));
    escape_bytes(rest, line);
    line.push(b'"');
}

#[inline(always)]
fn escape_blocks<S: Simd>(simd: S, blocks: &[[u8; BLOCK]], line: &mut Vec<u8>) {
    let special = u8x64::block_splat(u8x16::from_slice(simd, &BY_LOW_BITS[0]));
    let letters = u8x64::block_splat(u8x16::from_slice(simd, &BY_LOW_BITS[1]));
    let can_compress = has_byte_compression(simd.level());
    let mut scratch = [0; SCRATCH + 3 * BLOCK];
    for blocks in blocks.chunks(SCRATCH / (2 * BLOCK)) {
        let mut len = 0;
        for bytes in blocks {
            let block = u8x64::from_slice(simd, bytes);
            let is_special = special.swizzle_dyn_within_blocks(block & 15).simd_eq(block);
            let block = is_special.select(letters.swizzle_dyn_within_blocks(block & 15), block);
            if block.simd_lt(b' ').any_true() {
                line.extend_from_slice(&scratch[..std::mem::take(&mut len)]);
                escape_bytes(bytes, line);
                continue;
            }
            // The `%` changes no value, and lets the compiler drop its bounds checks.
            let room = &mut scratch[len % SCRATCH..][..3 * BLOCK];
            if can_compress {
                insert_by_compressing(simd, block, is_special, room);
            } else {
                insert_by_shuffling(simd, block, is_special, room);
            }
            len += BLOCK + is_special.to_bitmask().count_ones() as usize;
        }
        line.extend_from_slice(&scratch[..len]);
    }
}

/// Whether one instruction can drop any bytes from a vector. Where the library has to emulate that, shuffles are faster.
fn has_byte_compression(level: Level) -> bool {
    cfg_select! {
        target_arch = "x86_64" => { level.as_avx512().is_some() }
        _ => { let _ = level; false }
    }
}

/// Puts a backslash in front of every byte, and drops those that are not needed.
#[inline(always)]
fn insert_by_compressing<S: Simd>(simd: S, block: u8x64<S>, is_special: mask8x64<S>, room: &mut [u8]) {
    let marks = is_special.select(u8x64::splat(simd, b'\\'), u8x64::splat(simd, 0));
    let (low, high) = marks.interleave(block);
    // The block has no control character, so the only zeros are those of the marks.
    low.compress(low.simd_ne(0)).store_slice(&mut room[..BLOCK]);
    let used = BLOCK / 2 + (is_special.to_bitmask() as u32).count_ones() as usize;
    high.compress(high.simd_ne(0)).store_slice(&mut room[used..][..BLOCK]);
}

/// Handles eight bytes at a time.
#[inline(always)]
fn insert_by_shuffling<S: Simd>(simd: S, block: u8x64<S>, is_special: mask8x64<S>, room: &mut [u8]) {
    let mut used = 0;
    for (bytes, chosen) in block.as_array().as_chunks::<8>().0.iter().zip(is_special.to_bitmask().to_le_bytes()) {
        let source = u64x2::from_slice(simd, &[u64::from_ne_bytes(*bytes), u64::from_ne_bytes([b'\\'; 8])]);
        let spread = u8x16::from_slice(simd, &SPREADS[usize::from(chosen)]);
        source.bitcast::<u8x16<S>>().swizzle_dyn(spread).store_slice(&mut room[used..][..16]);
        used += 8 + chosen.count_ones() as usize;
    }
}

/// The slow way, for the end of the text and for a block with a rare control character.
fn escape_bytes(bytes: &[u8], line: &mut Vec<u8>) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    for &byte in bytes {
        let high = usize::from(byte / 16);
        let low = usize::from(byte % 16);
        match byte {
            _ if BY_LOW_BITS[0][low] == byte => line.extend([b'\\', BY_LOW_BITS[1][low]]),
            ..b' ' => line.extend([b'\\', b'u', b'0', b'0', HEX[high], HEX[low]]),
            _ => line.push(byte),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read_back(text: &str) -> String {
        let mut line = b"[".to_vec();
        quote(text, &mut line);
        serde_json::from_slice(&line[1..]).unwrap()
    }

    #[test]
    fn every_character_survives_in_every_offset_and_in_runs() {
        for character in ('\0'..='\u{80}').chain(['é', '\u{2028}', '😀']) {
            for len in 0..=4 * BLOCK {
                let text = format!("{}{character}", "a".repeat(len));
                assert_eq!(read_back(&text), text);
            }
            let run = character.to_string().repeat(2 * SCRATCH + 1);
            assert_eq!(read_back(&run), run);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn it_writes_what_serde_writes(text in "([a-zé ]{0,90}[\"\\\\\n\r\t\0\x1f]{0,70}){0,30}") {
            for level in [Level::new(), Level::baseline()] {
                let mut line = Vec::new();
                quote_with(level, &text, &mut line);
                prop_assert_eq!(line, serde_json::to_vec(&text).unwrap());
            }
        }
    }
}
