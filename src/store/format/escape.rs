//! Escapes a page as a JSON string. Outside the kernel and the HTTP client, this is the largest cost of a healthy run.
//!
//! HTML has a quote about every twenty bytes. serde_json starts a new search after each one, while this code searches
//! each block of 64 bytes once with SIMD, and takes under half the time.

use fearless_simd::{Level, dispatch, prelude::*, u8x64};

const BLOCK: usize = 64;
/// The output is collected in a stack buffer of this size, which has spare room so that copies may overshoot.
const SCRATCH: usize = 2048;
const LONGEST_ESCAPE: usize = br"\u0000".len();

/// What to write for each byte that needs an escape, with its length in the last byte.
static ESCAPES: [[u8; 8]; 256] = {
    let (mut escapes, mut byte, hex) = ([[0; 8]; 256], 0, b"0123456789abcdef");
    while byte < escapes.len() {
        let letter = match byte as u8 {
            b'\n' => b'n',
            b'\r' => b'r',
            b'\t' => b't',
            other => other,
        };
        escapes[byte] = match letter {
            ..b' ' => [b'\\', b'u', b'0', b'0', hex[byte / 16], hex[byte % 16], 0, 6],
            _ => [b'\\', letter, 0, 0, 0, 0, 0, 2],
        };
        byte += 1;
    }
    escapes
};

/// Appends `text`, in quotes.
pub fn quote(text: &str, line: &mut Vec<u8>) {
    line.push(b'"');
    dispatch!(Level::new(), simd => {
        // `escape_blocks` reads one block ahead, so the end of the text is padded, and the padding is removed after.
        let rest = escape_blocks(simd, text.as_bytes(), line);
        let mut padded = [b' '; 3 * BLOCK];
        padded[..rest.len()].copy_from_slice(rest);
        escape_blocks(simd, &padded, line);
        line.truncate(line.len() - (2 * BLOCK - rest.len()));
    });
    line.push(b'"');
}

/// Escapes all but the last two blocks of `text`, and returns the rest. Every copy moves a whole block, and the next
/// copy overwrites the excess. The `%` operations change no value; they let the compiler drop its bounds checks.
#[inline(always)]
fn escape_blocks<'a, S: Simd>(simd: S, mut text: &'a [u8], line: &mut Vec<u8>) -> &'a [u8] {
    let mut scratch = [0; SCRATCH + 2 * BLOCK];
    while text.len() >= 2 * BLOCK {
        let mut len = 0;
        while let Some(window) = text.first_chunk::<{ 2 * BLOCK }>()
            && len < SCRATCH - LONGEST_ESCAPE * BLOCK
        {
            let block = u8x64::from_slice(simd, &window[..BLOCK]);
            block.store_slice(&mut scratch[len..][..BLOCK]);
            let mut offsets = (block.simd_lt(b' ') | block.simd_eq(b'"') | block.simd_eq(b'\\')).to_bitmask();
            while offsets != 0 {
                let offset = offsets.trailing_zeros() as usize % BLOCK;
                let (escape, room) = (&ESCAPES[usize::from(window[offset])], &mut scratch[(len + offset) % SCRATCH..]);
                let escape_len = usize::from(escape[7]) % 8;
                room[..8].copy_from_slice(escape);
                room[escape_len..][..BLOCK].copy_from_slice(&window[offset + 1..][..BLOCK]);
                len += escape_len - 1;
                offsets &= offsets - 1;
            }
            (len, text) = (len + BLOCK, &text[BLOCK..]);
        }
        line.extend_from_slice(&scratch[..len]);
    }
    text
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
            let mut line = Vec::new();
            quote(&text, &mut line);
            prop_assert_eq!(line, serde_json::to_vec(&text).unwrap());
        }
    }
}
