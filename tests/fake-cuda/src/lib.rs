//! A stand-in for `libcuda.so.1`. Its GPUs are small, and behave as the `scenario` says.
//!
//! It does not run PTX: `machine` has its own version of each kernel. Each start adds a line to
//! `<scenario>.starts`, with the GPUs that the process may see.

#![expect(unsafe_code, reason = "this is a C library")]
#![expect(clippy::missing_safety_doc, reason = "each function has the contract of cuda.h")]
#![expect(clippy::unwrap_used, clippy::indexing_slicing, reason = "either is a bug in a test")]

mod machine;
mod scenario;

use std::ffi::{CStr, c_char};
use std::fs::File;
use std::io::Write;
use std::slice;
use std::sync::{LazyLock, Mutex};

use machine::{INVALID_VALUE, MEMORY_WORDS, MULTIPROCESSORS, Machine};
use scenario::{PATH, SCENARIO};

const KERNELS: [&str; 3] = ["fill", "check", "compute"];
const NOT_FOUND: u32 = 500;
const PEER_ACCESS_UNSUPPORTED: u32 = 217;
const WORD: usize = size_of::<u64>();
// The usual speeds in GB/s. Each is a power of two, so that a copy takes whole nanoseconds.
const PCIE: f64 = 64.0;
const NVLINK: f64 = 512.0;
const MEMORY: f64 = 2048.0;
const THROUGH_HOST: f64 = 32.0;

static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(Mutex::default);

/// Defines functions that misbehave as the scenario says, and otherwise run their body. A context is
/// its device's number plus one, and every other handle is an index.
macro_rules! driver_api {
    ($(fn $name:ident($machine:pat_param $(, $argument:ident: $type:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, clippy::too_many_arguments)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            // SAFETY: the caller passes pointers as `cuda.h` requires.
            answer(stringify!($name), |$machine| unsafe { $body })
        }
    )*};
}

fn answer(call: &str, body: impl FnOnce(&mut Machine) -> Result<(), u32>) -> u32 {
    if call == "cuInit" {
        let log =
            File::options().create(true).append(true).open(PATH.with_added_extension("starts"));
        writeln!(log.unwrap(), "{}", std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default())
            .unwrap();
    }
    let machine = &mut *MACHINE.lock().unwrap();
    let of_gpu = machine.current.map(|device| &machine.behaviour(device).calls);
    let misbehaviour =
        of_gpu.into_iter().chain([&SCENARIO.calls]).try_for_each(|calls| calls.misbehave(call));
    misbehaviour.and_then(|()| body(machine)).err().unwrap_or(0)
}

fn index(device: i32) -> usize {
    device.try_into().unwrap()
}

driver_api! {
    fn cuInit(_, flags: u32) {
        if flags == 0 { Ok(()) } else { Err(INVALID_VALUE) }
    }

    fn cuGetErrorName(_, code: u32, name: *mut *const c_char) {
        *name = match code {
            214 => c"CUDA_ERROR_ECC_UNCORRECTABLE".as_ptr(),
            803 => c"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH".as_ptr(),
            _ => return Err(INVALID_VALUE),
        };
        Ok(())
    }

    fn cuDeviceGetByPCIBusId(machine, device: *mut i32, address: *const c_char) {
        *device = machine.devices.len().try_into().unwrap();
        machine.devices.push(CStr::from_ptr(address).to_str().unwrap().to_owned());
        Ok(())
    }

    fn cuDeviceGetAttribute(_, value: *mut i32, attribute: u32, _device: i32) {
        *value = MULTIPROCESSORS.try_into().unwrap();
        if attribute == 16 { Ok(()) } else { Err(INVALID_VALUE) }
    }

    fn cuDeviceCanAccessPeer(machine, value: *mut i32, device: i32, peer: i32) {
        *value = machine.has_nvlink(index(device), index(peer)).into();
        Ok(())
    }

    fn cuDeviceGetP2PAttribute(_, value: *mut i32, attribute: u32, _device: i32, _peer: i32) {
        *value = (attribute == 3).into();
        Ok(())
    }

    fn cuDevicePrimaryCtxRetain(machine, context: *mut usize, device: i32) {
        *context = index(device) + 1;
        machine.behaviour(index(device)).calls.misbehave("open")
    }

    fn cuCtxSetCurrent(machine, context: usize) {
        machine.current = context.checked_sub(1);
        Ok(())
    }

    fn cuCtxSynchronize(machine) {
        machine.current().map(drop)
    }

    fn cuCtxEnablePeerAccess(machine, peer: usize, _flags: u32) {
        let pair = (machine.current()?, peer - 1);
        let is_new = machine.has_nvlink(pair.0, pair.1) && machine.peer_access.insert(pair);
        if is_new { Ok(()) } else { Err(PEER_ACCESS_UNSUPPORTED) }
    }

    fn cuCtxDisablePeerAccess(machine, peer: usize) {
        if machine.peer_access.remove(&(machine.current()?, peer - 1)) { Ok(()) } else { Err(INVALID_VALUE) }
    }

    fn cuMemGetInfo_v2(machine, free: *mut usize, total: *mut usize) {
        *free = (MEMORY_WORDS - machine.used_words(machine.current()?)) * WORD;
        *total = MEMORY_WORDS * WORD;
        Ok(())
    }

    fn cuMemAlloc_v2(machine, address: *mut u64, bytes: usize) {
        machine.allocate(bytes / WORD).map(|allocated| *address = allocated)
    }

    fn cuMemFree_v2(machine, address: u64) {
        machine.free(address)
    }

    fn cuMemHostAlloc(_, start: *mut *mut u64, bytes: usize, _flags: u32) {
        *start = vec![0; bytes / WORD].leak().as_mut_ptr();
        Ok(())
    }

    fn cuMemFreeHost(_, _start: *mut u64) {
        Ok(())
    }

    fn cuMemcpyHtoDAsync_v2(machine, to: u64, from: *const u64, bytes: usize, _stream: usize) {
        let (device, mut words) = (machine.current()?, slice::from_raw_parts(from, bytes / WORD).to_vec());
        machine.transfer(&mut words, PCIE, &[(device, "hostToGpu")]);
        machine.store(device, to, &words)
    }

    fn cuMemcpyDtoHAsync_v2(machine, to: *mut u64, from: u64, bytes: usize, _stream: usize) {
        let device = machine.current()?;
        let mut words = machine.load(device, from, bytes / WORD)?;
        machine.transfer(&mut words, PCIE, &[(device, "gpuToHost")]);
        to.copy_from(words.as_ptr(), words.len());
        Ok(())
    }

    fn cuMemcpyDtoDAsync_v2(machine, to: u64, from: u64, bytes: usize, _stream: usize) {
        let device = machine.current()?;
        let mut words = machine.load(device, from, bytes / WORD)?;
        machine.transfer(&mut words, MEMORY, &[(device, "withinGpu")]);
        machine.store(device, to, &words)
    }

    fn cuMemcpyPeerAsync(machine, to: u64, target: usize, from: u64, source: usize, bytes: usize, _stream: usize) {
        let (source, target) = (source - 1, target - 1);
        let mut words = machine.load(source, from, bytes / WORD)?;
        let speed = if machine.peer_access.contains(&(source, target)) { NVLINK } else { THROUGH_HOST };
        let name = machine.devices[target].clone();
        machine.transfer(&mut words, speed, &[(source, "gpuToGpu"), (target, "gpuToGpu"), (source, &name)]);
        machine.store(target, to, &words)
    }

    fn cuModuleLoadData(machine, module: *mut usize, image: *const c_char) {
        let ptx = CStr::from_ptr(image).to_str().unwrap();
        *module = machine.current()?;
        let has_kernels = KERNELS.iter().all(|name| ptx.contains(&format!(".entry {name}(")));
        if has_kernels { Ok(()) } else { Err(NOT_FOUND) }
    }

    fn cuModuleGetFunction(machine, function: *mut usize, module: usize, name: *const c_char) {
        let place = KERNELS.iter().position(|kernel| kernel.as_bytes() == CStr::from_ptr(name).to_bytes());
        *function = place.filter(|_| machine.current == Some(module)).ok_or(NOT_FOUND)?;
        Ok(())
    }

    fn cuLaunchKernel(machine, function: usize, blocks: u32, _y: u32, _z: u32, _threads: u32, _threads_y: u32,
        _threads_z: u32, _shared: u32, _stream: usize, arguments: *const *const u64, _extra: usize) {
        machine.run(KERNELS[function], blocks as usize, |place| **arguments.add(place))
    }

    fn cuEventCreate(machine, event: *mut usize, _flags: u32) {
        *event = machine.events.len();
        machine.events.push(0.0);
        Ok(())
    }

    fn cuEventRecord(machine, event: usize, _stream: usize) {
        machine.events[event] = machine.clock;
        Ok(())
    }

    fn cuEventElapsedTime(machine, milliseconds: *mut f32, began: usize, ended: usize) {
        #[expect(clippy::cast_possible_truncation)]
        let elapsed = ((machine.events[ended] - machine.events[began]) * 1000.0) as f32;
        *milliseconds = elapsed;
        Ok(())
    }
}
