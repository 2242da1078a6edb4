//! The made-up GPUs: their memory, their kernels, and a clock that only copies advance.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use crate::scenario::{Behaviour, SCENARIO};

pub const MULTIPROCESSORS: u64 = 4;
pub const MEMORY_WORDS: usize = 1 << 18;
pub const INVALID_VALUE: u32 = 1;
const OUT_OF_MEMORY: u32 = 2;
const INVALID_CONTEXT: u32 = 201;
const ILLEGAL_ADDRESS: u32 = 700;

static HEALTHY: LazyLock<Behaviour> = LazyLock::new(Behaviour::default);

#[derive(Default)]
pub struct Machine {
    /// The PCI address of each device that has been asked for.
    pub devices: Vec<String>,
    pub current: Option<usize>,
    pub peer_access: BTreeSet<(usize, usize)>,
    /// When each event was recorded, in seconds.
    pub events: Vec<f64>,
    pub clock: f64,
    allocations: BTreeMap<u64, Allocation>,
    allocated: u64,
}

struct Allocation {
    device: usize,
    /// Where in the device's memory it starts.
    offset: usize,
    words: Vec<u64>,
}

impl Machine {
    pub fn current(&self) -> Result<usize, u32> {
        self.current.ok_or(INVALID_CONTEXT)
    }

    pub fn behaviour(&self, device: usize) -> &'static Behaviour {
        SCENARIO.gpus.get(&self.devices[device]).unwrap_or(&HEALTHY)
    }

    pub fn has_nvlink(&self, one: usize, other: usize) -> bool {
        let joins =
            |pair: &[String; 2]| [one, other].iter().all(|end| pair.contains(&self.devices[*end]));
        SCENARIO.nvlinks.as_ref().is_none_or(|pairs| pairs.iter().any(joins))
    }

    pub fn used_words(&self, device: usize) -> usize {
        let own = self.allocations.values().filter(|allocation| allocation.device == device);
        let own: usize = own.map(|allocation| allocation.words.len()).sum();
        own + MEMORY_WORDS * self.behaviour(device).used / 100
    }

    pub fn allocate(&mut self, words: usize) -> Result<u64, u32> {
        let device = self.current()?;
        let offset = self.used_words(device);
        if offset + words > MEMORY_WORDS {
            return Err(OUT_OF_MEMORY);
        }
        self.allocated += 1;
        let address = self.allocated << 32;
        self.allocations.insert(address, Allocation { device, offset, words: vec![0xdead; words] });
        Ok(address)
    }

    pub fn free(&mut self, address: u64) -> Result<(), u32> {
        self.allocations.remove(&address).map(drop).ok_or(INVALID_VALUE)
    }

    pub fn load(&self, device: usize, address: u64, words: usize) -> Result<Vec<u64>, u32> {
        let allocation = self.allocations.get(&address).filter(|found| found.device == device);
        Ok(allocation.and_then(|found| found.words.get(..words)).ok_or(ILLEGAL_ADDRESS)?.to_vec())
    }

    pub fn store(&mut self, device: usize, address: u64, words: &[u64]) -> Result<(), u32> {
        let stuck = self.behaviour(device).stuck_bit_at.map(|percent| MEMORY_WORDS * percent / 100);
        let allocation = self.allocations.get_mut(&address).filter(|found| found.device == device);
        let Allocation { offset, words: memory, .. } = allocation.ok_or(ILLEGAL_ADDRESS)?;
        memory.get_mut(..words.len()).ok_or(ILLEGAL_ADDRESS)?.copy_from_slice(words);
        if let Some(word) = stuck.and_then(|stuck| memory.get_mut(stuck.checked_sub(*offset)?)) {
            *word |= 1;
        }
        Ok(())
    }

    /// Passes `words` over a link whose usual speed is in GB/s. `ends` are the devices that could
    /// disturb it, each with its name for the path.
    pub fn transfer(&mut self, words: &mut [u64], mut speed: f64, ends: &[(usize, &str)]) {
        let mut is_corrupted = false;
        for &(device, path) in ends {
            let behaviour = self.behaviour(device);
            speed *= behaviour.speed.get(path).unwrap_or(&1.0);
            is_corrupted |= behaviour.corrupts.iter().any(|name| name == path);
        }
        // The few words of a kernel's answer are spared, so that a test can name the one path.
        if is_corrupted && let Some(word) = words.get_mut(1000) {
            *word ^= 1 << 17;
        }
        self.clock += f64::from(u32::try_from(size_of_val(words)).unwrap()) / speed / 1e9;
    }

    /// Does what the kernel of this name in the agent's PTX does. `argument` gives one by its place.
    pub fn run(
        &mut self,
        kernel: &str,
        blocks: usize,
        argument: impl Fn(usize) -> u64,
    ) -> Result<(), u32> {
        let (device, address) = (self.current()?, argument(0));
        if kernel == "compute" {
            let Behaviour { bad_sm, idle_sm, .. } = *self.behaviour(device);
            let ids = (0..MULTIPROCESSORS).filter(|id| Some(*id) != idle_sm).cycle();
            let mut results = self.load(device, address, blocks * 2)?;
            for (of_block, id) in results.chunks_mut(2).zip(ids) {
                of_block[0] += argument(1) + u64::from(Some(id) == bad_sm);
                of_block[1] = id;
            }
            return self.store(device, address, &results);
        }
        let (step, seed) = (argument(2), argument(3));
        let pattern: Vec<_> =
            (0..argument(1)).map(|index| index.wrapping_mul(step) ^ seed).collect();
        if kernel == "fill" {
            return self.store(device, address, &pattern);
        }
        let found = self.load(device, address, pattern.len())?;
        let right = found.iter().zip(&pattern).filter(|(found, wanted)| found == wanted).count();
        let total = self.load(device, argument(4), 1)?[0] + right as u64;
        self.store(device, argument(4), &[total])
    }
}
