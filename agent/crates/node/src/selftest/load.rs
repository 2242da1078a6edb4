//! The load that each of the built-in tests puts on a GPU. It measures, and judges nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nodekeeper_core::selftest::cuda_error::CudaError;
use nodekeeper_core::selftest::measurement::{Reading, Route, Transfer};

use super::cuda::{Buffer, Gpu};

type Result<T> = std::result::Result<T, CudaError>;

const WORD: usize = size_of::<u64>();
/// Larger than any GPU's cache, and long enough on the fastest link to be timed well.
const MOST_COPIED_BYTES: usize = 512 << 20;
/// The first copy wakes the link, and the best of the rest is not slowed by a passing disturbance.
const COPIES: u64 = 4;
const MEMORY_PIECES: usize = 32;
/// Several times what an SM holds at once, so that every SM gets blocks and its memory stays busy.
const BLOCKS_PER_MULTIPROCESSOR: u32 = 32;
const ARITHMETIC_ROUNDS: u64 = 20_000;

/// Words that all differ, so that a word from the wrong address shows, as does a wrong bit.
#[derive(Clone, Copy)]
struct Pattern {
    seed: u64,
}

impl Pattern {
    /// Odd, with its bits well mixed: 2^64 divided by the golden ratio.
    const STEP: u64 = 0x9E37_79B9_7F4A_7C15;

    /// Each number gives another pattern, so that stale data shows too.
    fn new(number: u64) -> Self {
        Self { seed: number.wrapping_add(1).wrapping_mul(Self::STEP).rotate_left(32) }
    }

    fn inverted(self) -> Self {
        Self { seed: !self.seed }
    }

    fn words(self) -> impl Iterator<Item = u64> {
        (0_u64..).map(move |index| index.wrapping_mul(Self::STEP) ^ self.seed)
    }

    fn fill(self, buffer: &Buffer) -> Result<()> {
        let mut arguments = [buffer.address, buffer.words as u64, Self::STEP, self.seed];
        buffer.gpu.launch(c"fill", blocks(buffer.gpu)?, &mut arguments)
    }

    fn wrong_words(self, buffer: &Buffer) -> Result<u64> {
        let (total, mut right) = (buffer.gpu.allocate(1)?, [0]);
        total.write(&right)?;
        let words = buffer.words as u64;
        let mut arguments = [buffer.address, words, Self::STEP, self.seed, total.address];
        buffer.gpu.launch(c"check", blocks(buffer.gpu)?, &mut arguments)?;
        total.read(&mut right)?;
        Ok(words.abs_diff(right[0]))
    }
}

fn blocks(gpu: &Gpu) -> Result<u32> {
    Ok(gpu.multiprocessors()?.saturating_mul(BLOCKS_PER_MULTIPROCESSOR))
}

/// Writes 95% of the free memory and reads it back, and again with every bit inverted. All of it is
/// written before any is read, so that two addresses which reach one cell show.
pub fn memory(gpu: &Gpu) -> Result<Reading> {
    let (free, total) = gpu.memory()?;
    let words = free / 20 * 19 / MEMORY_PIECES / WORD;
    let pieces = (0..MEMORY_PIECES).map(|_| gpu.allocate(words)).collect::<Result<Vec<_>>>()?;
    let mut wrong_words = 0;
    for variant in [std::convert::identity, Pattern::inverted] {
        let patterns = (0..).map(Pattern::new).map(variant);
        for (piece, pattern) in pieces.iter().zip(patterns.clone()) {
            pattern.fill(piece)?;
        }
        for (piece, pattern) in pieces.iter().zip(patterns) {
            wrong_words = pattern.wrong_words(piece)?.saturating_add(wrong_words);
        }
    }
    let tested_bytes = (words * WORD * MEMORY_PIECES) as u64;
    Ok(Reading::Memory { tested_bytes, total_bytes: total as u64, wrong_words })
}

pub fn arithmetic(gpu: &Gpu) -> Result<Reading> {
    let blocks = blocks(gpu)?;
    // A block that never ran leaves no SM's id, and is not counted.
    let mut of_blocks = vec![[0, u64::MAX]; blocks as usize];
    let buffer = gpu.allocate(of_blocks.as_flattened().len())?;
    buffer.write(of_blocks.as_flattened())?;
    gpu.launch(c"compute", blocks, &mut [buffer.address, ARITHMETIC_ROUNDS])?;
    buffer.read(of_blocks.as_flattened_mut())?;
    let mut results = BTreeMap::<_, BTreeSet<_>>::new();
    for [result, id] in of_blocks {
        if let Ok(id) = u32::try_from(id) {
            results.entry(result).or_default().insert(id);
        }
    }
    Ok(Reading::Arithmetic { multiprocessors: gpu.multiprocessors()?, results })
}

pub fn host_to_gpu(gpu: &Gpu) -> Result<Reading> {
    let words = copied_words(gpu)?;
    let (mut source, target) = (gpu.allocate_on_host(words)?, gpu.allocate(words)?);
    copies(words, None, |pattern| {
        source.words().iter_mut().zip(pattern.words()).for_each(|(word, value)| *word = value);
        Ok((target.write(source.words())?, pattern.wrong_words(&target)?))
    })
}

pub fn gpu_to_host(gpu: &Gpu) -> Result<Reading> {
    let words = copied_words(gpu)?;
    let (source, mut target) = (gpu.allocate(words)?, gpu.allocate_on_host(words)?);
    copies(words, None, |pattern| {
        pattern.fill(&source)?;
        let took = source.read(target.words())?;
        let pairs = target.words().iter().zip(pattern.words());
        Ok((took, pairs.filter(|(found, wanted)| *found != wanted).count() as u64))
    })
}

/// With no `route`, both GPUs are the same one.
pub fn gpu_to_gpu(from: &Gpu, to: &Gpu, route: Option<Route>) -> Result<Reading> {
    let words = copied_words(from)?.min(copied_words(to)?);
    let (source, target) = (from.allocate(words)?, to.allocate(words)?);
    copies(words, route, |pattern| {
        pattern.fill(&source)?;
        Ok((source.copy_to(&target)?, pattern.wrong_words(&target)?))
    })
}

fn copied_words(gpu: &Gpu) -> Result<usize> {
    let (_, total) = gpu.memory()?;
    Ok(MOST_COPIED_BYTES.min(total / 16) / WORD)
}

/// `copy` moves `words` of a pattern, and returns how long that took and how many arrived wrong.
fn copies(
    words: usize,
    route: Option<Route>,
    mut copy: impl FnMut(Pattern) -> Result<(Duration, u64)>,
) -> Result<Reading> {
    let (mut fastest, mut wrong_words) = (Duration::MAX, 0);
    for number in 0..COPIES {
        let (took, wrong) = copy(Pattern::new(number))?;
        fastest = fastest.min(took);
        wrong_words = wrong.saturating_add(wrong_words);
    }
    let bytes = f64::from(u32::try_from(words * WORD).unwrap_or(u32::MAX));
    let bandwidth = bytes / fastest.max(Duration::from_nanos(1)).as_secs_f64() / 1e9;
    Ok(Reading::Copy(Transfer { bandwidth, wrong_words, route }))
}
