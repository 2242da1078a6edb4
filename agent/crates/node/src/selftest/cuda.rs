//! The few calls of CUDA's driver API that the self-test makes, loaded at run time. All of the
//! self-test's `unsafe` is here.
//!
//! Every method waits for the GPU before it returns, so no copy outlives the borrow of its buffer.

#![expect(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::{self, null_mut};
use std::time::Duration;

use libloading::Library;
use nodekeeper_core::health::pci::PciAddress;
use nodekeeper_core::selftest::cuda_error::CudaError;

type Result<T> = std::result::Result<T, CudaError>;
/// A context, a module, a function, an event or a stream.
type Handle = *mut c_void;

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");
const DEFAULT_STREAM: Handle = null_mut();
const THREADS_PER_BLOCK: c_uint = 256;
const WORD: usize = size_of::<u64>();

/// Declares the functions as `cuda.h` does. The names without `_v2` take 32-bit sizes.
macro_rules! driver_api {
    ($($name:ident($($argument:ty),*);)*) => {
        #[expect(non_snake_case)]
        pub struct Cuda { $($name: unsafe extern "C" fn($($argument),*) -> c_uint,)* }

        impl Cuda {
            pub fn bind(library: &'static Library) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: each type is that of the function in `cuda.h`, and the library stays loaded.
                Ok(unsafe { Self { $($name: *library.get(stringify!($name).as_bytes())?,)* } })
            }
        }
    };
}

driver_api! {
    cuInit(c_uint);
    cuGetErrorName(c_uint, *mut *const c_char);
    cuDeviceGetByPCIBusId(*mut c_int, *const c_char);
    cuDeviceGetAttribute(*mut c_int, c_uint, c_int);
    cuDeviceCanAccessPeer(*mut c_int, c_int, c_int);
    cuDeviceGetP2PAttribute(*mut c_int, c_uint, c_int, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuCtxSetCurrent(Handle);
    cuCtxSynchronize();
    cuCtxEnablePeerAccess(Handle, c_uint);
    cuCtxDisablePeerAccess(Handle);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut u64, usize);
    cuMemFree_v2(u64);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemFreeHost(*mut c_void);
    cuMemcpyHtoDAsync_v2(u64, *const c_void, usize, Handle);
    cuMemcpyDtoHAsync_v2(*mut c_void, u64, usize, Handle);
    cuMemcpyDtoDAsync_v2(u64, u64, usize, Handle);
    cuMemcpyPeerAsync(u64, Handle, u64, Handle, usize, Handle);
    cuModuleLoadData(*mut Handle, *const c_void);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuLaunchKernel(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut *mut c_void, *mut *mut c_void);
    cuEventCreate(*mut Handle, c_uint);
    cuEventRecord(Handle, Handle);
    cuEventElapsedTime(*mut f32, Handle, Handle);
}

/// Calls the driver. Each pointer must be valid until the GPU has been waited for.
macro_rules! call {
    ($cuda:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: every caller passes handles that the driver gave it, and pointers to its own locals or
        // to buffers of at least the size that it passes.
        let code = unsafe { ($cuda.$name)($($argument),*) };
        $cuda.check(stringify!($name), code)
    }};
}

/// Loads a library for the rest of the process's life.
pub fn load(path: &std::path::Path) -> std::result::Result<&'static Library, libloading::Error> {
    // SAFETY: loading runs the library's initialisers, and the driver's are trusted as NVML's are.
    Ok(Box::leak(Box::new(unsafe { Library::new(path) }?)))
}

impl Cuda {
    pub fn initialise(&self) -> Result<()> {
        call!(self, cuInit(0))
    }

    /// Creates a context on the GPU, and has the driver compile the kernels for it.
    pub fn open(&self, address: PciAddress) -> Result<Gpu<'_>> {
        let address = CString::new(address.to_string()).unwrap_or_default();
        let (mut device, mut context, mut module) = (0, null_mut(), null_mut());
        let (mut began, mut ended) = (null_mut(), null_mut());
        call!(self, cuDeviceGetByPCIBusId(&raw mut device, address.as_ptr()))?;
        call!(self, cuDevicePrimaryCtxRetain(&raw mut context, device))?;
        call!(self, cuCtxSetCurrent(context))?;
        call!(self, cuModuleLoadData(&raw mut module, PTX.as_ptr().cast()))?;
        call!(self, cuEventCreate(&raw mut began, 0))?;
        call!(self, cuEventCreate(&raw mut ended, 0))?;
        Ok(Gpu { cuda: self, device, context, module, began, ended })
    }

    fn check(&self, call: &str, code: c_uint) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let mut name = ptr::null();
        // SAFETY: the driver either sets the pointer to a static C string, or leaves it null.
        let name = unsafe {
            (self.cuGetErrorName)(code, &raw mut name);
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
        };
        Err(CudaError { call: call.to_owned(), code, name })
    }
}

/// A GPU's context. It lasts until the process ends.
pub struct Gpu<'a> {
    cuda: &'a Cuda,
    device: c_int,
    context: Handle,
    module: Handle,
    /// The two events between which work is timed.
    began: Handle,
    ended: Handle,
}

/// How one GPU reaches another's memory directly.
pub struct PeerAccess {
    pub rank: i32,
    /// Atomic operations cross NVLink, and not PCIe.
    pub has_atomics: bool,
}

impl Gpu<'_> {
    pub fn multiprocessors(&self) -> Result<u32> {
        const MULTIPROCESSOR_COUNT: c_uint = 16;
        let mut count = 0;
        call!(self.cuda, cuDeviceGetAttribute(&raw mut count, MULTIPROCESSOR_COUNT, self.device))?;
        Ok(count.unsigned_abs())
    }

    /// The free bytes, and all of them.
    pub fn memory(&self) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        call!(self.current()?, cuMemGetInfo_v2(&raw mut free, &raw mut total))?;
        Ok((free, total))
    }

    pub fn allocate(&self, words: usize) -> Result<Buffer<'_>> {
        let mut address = 0;
        call!(self.current()?, cuMemAlloc_v2(&raw mut address, words * WORD))?;
        Ok(Buffer { gpu: self, address, words })
    }

    /// Pinned memory, filled with zeros.
    pub fn allocate_on_host(&self, words: usize) -> Result<HostBuffer<'_>> {
        let mut start = null_mut();
        call!(self.current()?, cuMemHostAlloc(&raw mut start, words * WORD, 0))?;
        let start = start.cast::<u64>();
        // SAFETY: the driver has allocated this many words, aligned to a page, and only we have them.
        let words = unsafe {
            start.write_bytes(0, words);
            std::slice::from_raw_parts_mut(start, words)
        };
        Ok(HostBuffer { cuda: self.cuda, words })
    }

    /// Runs a kernel, each of whose parameters must be 64 bits wide.
    pub fn launch(&self, kernel: &CStr, blocks: u32, arguments: &mut [u64]) -> Result<()> {
        let mut function = null_mut();
        call!(
            self.current()?,
            cuModuleGetFunction(&raw mut function, self.module, kernel.as_ptr())
        )?;
        let mut pointers: Vec<_> =
            arguments.iter_mut().map(|word| ptr::from_mut(word).cast()).collect();
        let (threads, pointers) = (THREADS_PER_BLOCK, pointers.as_mut_ptr());
        call!(
            self.cuda,
            cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                DEFAULT_STREAM,
                pointers,
                null_mut()
            )
        )?;
        call!(self.cuda, cuCtxSynchronize())
    }

    /// `None` if copies to `peer` must pass through the host's memory.
    pub fn access_to(&self, peer: &Self) -> Result<Option<PeerAccess>> {
        const PERFORMANCE_RANK: c_uint = 1;
        const NATIVE_ATOMIC_SUPPORTED: c_uint = 3;
        let (from, to) = (self.device, peer.device);
        let (mut has_access, mut rank, mut atomics) = (0, 0, 0);
        call!(self.cuda, cuDeviceCanAccessPeer(&raw mut has_access, from, to))?;
        if has_access == 0 {
            return Ok(None);
        }
        call!(self.cuda, cuDeviceGetP2PAttribute(&raw mut rank, PERFORMANCE_RANK, from, to))?;
        call!(
            self.cuda,
            cuDeviceGetP2PAttribute(&raw mut atomics, NATIVE_ATOMIC_SUPPORTED, from, to)
        )?;
        Ok(Some(PeerAccess { rank, has_atomics: atomics != 0 }))
    }

    pub fn enable_access(&self, peer: &Self) -> Result<()> {
        call!(self.current()?, cuCtxEnablePeerAccess(peer.context, 0))
    }

    pub fn disable_access(&self, peer: &Self) -> Result<()> {
        call!(self.current()?, cuCtxDisablePeerAccess(peer.context))
    }

    fn current(&self) -> Result<&Cuda> {
        call!(self.cuda, cuCtxSetCurrent(self.context)).map(|()| self.cuda)
    }

    /// Times `work` by the GPU's own clock, which a busy host does not disturb.
    fn time(&self, work: impl FnOnce(&Cuda) -> Result<()>) -> Result<Duration> {
        let (cuda, mut milliseconds) = (self.current()?, 0.0);
        call!(cuda, cuEventRecord(self.began, DEFAULT_STREAM))?;
        let queued =
            work(cuda).and_then(|()| call!(cuda, cuEventRecord(self.ended, DEFAULT_STREAM)));
        queued.and(call!(cuda, cuCtxSynchronize()))?;
        call!(cuda, cuEventElapsedTime(&raw mut milliseconds, self.began, self.ended))?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1000.0).unwrap_or_default())
    }
}

/// Memory on a GPU. A copy moves as many words as both of its ends have, and returns how long it took.
pub struct Buffer<'a> {
    pub gpu: &'a Gpu<'a>,
    pub address: u64,
    pub words: usize,
}

impl Buffer<'_> {
    pub fn write(&self, source: &[u64]) -> Result<Duration> {
        let (from, bytes) = (source.as_ptr().cast(), self.words.min(source.len()) * WORD);
        self.gpu.time(|cuda| {
            call!(cuda, cuMemcpyHtoDAsync_v2(self.address, from, bytes, DEFAULT_STREAM))
        })
    }

    pub fn read(&self, target: &mut [u64]) -> Result<Duration> {
        let (to, bytes) = (target.as_mut_ptr().cast(), self.words.min(target.len()) * WORD);
        self.gpu
            .time(|cuda| call!(cuda, cuMemcpyDtoHAsync_v2(to, self.address, bytes, DEFAULT_STREAM)))
    }

    pub fn copy_to(&self, target: &Buffer) -> Result<Duration> {
        let (to, from, bytes) = (target.address, self.address, self.words.min(target.words) * WORD);
        let (theirs, ours) = (target.gpu.context, self.gpu.context);
        if theirs == ours {
            return self
                .gpu
                .time(|cuda| call!(cuda, cuMemcpyDtoDAsync_v2(to, from, bytes, DEFAULT_STREAM)));
        }
        self.gpu.time(|cuda| {
            call!(cuda, cuMemcpyPeerAsync(to, theirs, from, ours, bytes, DEFAULT_STREAM))
        })
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        drop(self.gpu.current().and_then(|cuda| call!(cuda, cuMemFree_v2(self.address))));
    }
}

pub struct HostBuffer<'a> {
    cuda: &'a Cuda,
    words: &'a mut [u64],
}

impl HostBuffer<'_> {
    pub fn words(&mut self) -> &mut [u64] {
        self.words
    }
}

impl Drop for HostBuffer<'_> {
    fn drop(&mut self) {
        let start = std::mem::take(&mut self.words).as_mut_ptr().cast();
        drop(call!(self.cuda, cuMemFreeHost(start)));
    }
}
