//! One GPU: its context, memory pool and loaded kernels.

use std::{
    ffi::CStr,
    sync::{Arc, Mutex, PoisonError, RwLock},
};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use ndgraph_shape::{Result, ensure};

use super::{KernelSource, Library, LoadedKernel, driver};
use crate::{Cache, cache::lock};

/// The driver version that CUDA 13 needs.
const OLDEST_DRIVER: i32 = 13_000;
const MOST_LOADED_KERNELS: usize = 4096;

/// GPUs stay open until the process ends, because the driver may shut down before destructors run.
static OPENED: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());

/// Words that determine a kernel's source, and are much cheaper to make.
pub type KernelKey = smallvec::SmallVec<[u64; 16]>;

/// What kernels need to know to size a launch.
#[derive(Clone, Debug)]
pub struct Properties {
    pub name: String,
    /// The compute capability as one number, such as 90.
    pub architecture: u32,
    pub multiprocessors: usize,
    /// The most shared memory that one block can ask for.
    pub shared_bytes_per_block: usize,
    pub memory_bytes: usize,
}

pub struct Gpu {
    ordinal: u16,
    properties: Properties,
    pub(super) context: sys::CUcontext,
    pub(super) pool: sys::CUmemoryPool,
    functions: Cache<KernelKey, Arc<LoadedKernel>>,
    /// Kernels that were compiled ahead of their first launch.
    cubins: Cache<KernelKey, Arc<super::Cubin>>,
    /// Read during each capture, and written to wait for the whole device, which would spoil one.
    pub(super) captures: RwLock<()>,
    /// Modules that nothing will launch again, but that may still be running.
    retired: Mutex<Vec<sys::CUmodule>>,
}

// SAFETY: the driver allows contexts and pools to be used from any thread.
unsafe impl Send for Gpu {}
// SAFETY: as for `Send`.
unsafe impl Sync for Gpu {}

impl Gpu {
    /// How many GPUs the driver offers. The error says what is missing when CUDA cannot be used.
    pub fn count() -> Result<u16> {
        Library::DRIVER.load()?;
        let (mut version, mut count) = (0, 0);
        // SAFETY: the driver is loaded, and these three functions exist in every version of it.
        unsafe {
            let status = sys::cuInit(0);
            ensure!(
                status != sys::CUresult::CUDA_ERROR_STUB_LIBRARY,
                Device,
                "the libcuda that was loaded is the toolkit's stub, not the driver: take its `stubs` folder off \
                 LD_LIBRARY_PATH, and install NVIDIA driver 580 or newer"
            );
            super::check(status, "cuInit")
                .map_err(|error| error.context("the NVIDIA driver found no usable GPU"))?;
            driver!(cuDriverGetVersion(&mut version))?;
            driver!(cuDeviceGetCount(&mut count))?;
        }
        let (major, minor) = (version / 1000, version % 1000 / 10);
        ensure!(
            version >= OLDEST_DRIVER,
            Device,
            "the NVIDIA driver supports CUDA {major}.{minor}; CUDA 13 needs driver 580 or newer"
        );
        Ok(count as u16)
    }

    /// The GPU with this ordinal, opened on first use.
    pub fn get(ordinal: u16) -> Result<&'static Self> {
        let mut opened = lock(&OPENED);
        if let Some(gpu) = opened.iter().find(|gpu| gpu.ordinal == ordinal) {
            return Ok(gpu);
        }
        let gpu = Box::leak(Box::new(Self::open(ordinal)?));
        opened.push(gpu);
        Ok(gpu)
    }

    pub(crate) fn opened() -> Vec<&'static Self> {
        lock(&OPENED).clone()
    }

    fn open(ordinal: u16) -> Result<Self> {
        let count = Self::count()?;
        ensure!(ordinal < count, Device, "there is no cuda:{ordinal}: the driver reports {count} GPU(s)");
        Library::NVRTC.load()?;
        let (mut device, mut context, mut pool) = (0, std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: the driver is initialised, and every pointer is to a live local of the right type.
        let properties = unsafe {
            driver!(cuDeviceGet(&mut device, ordinal.into()))?;
            driver!(cuDevicePrimaryCtxRetain(&mut context, device))?;
            driver!(cuCtxSetCurrent(context))?;
            read_properties(device)?
        };
        let description = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation {
                type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: device,
            },
            win32SecurityAttributes: std::ptr::null_mut(),
            maxSize: 0,
            usage: 0,
            reserved: [0; 54],
        };
        // By default a pool gives back all its free memory at each synchronisation.
        let mut retained_bytes = properties.memory_bytes as u64 / 4;
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the context is current, and the threshold attribute is a `u64`.
        unsafe {
            driver!(cuMemPoolCreate(&mut pool, &description))?;
            driver!(cuMemPoolSetAttribute(pool, threshold, (&raw mut retained_bytes).cast()))?;
        }
        Ok(Self {
            ordinal,
            properties,
            context,
            pool,
            functions: Cache::new(MOST_LOADED_KERNELS),
            cubins: Cache::new(MOST_LOADED_KERNELS),
            captures: RwLock::default(),
            retired: Mutex::default(),
        })
    }

    pub fn ordinal(&self) -> u16 {
        self.ordinal
    }

    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// Makes this GPU's context current on the calling thread, as any driver or library call needs.
    pub fn bind(&self) -> Result<()> {
        // SAFETY: the context is retained for the life of the process.
        unsafe { driver!(cuCtxSetCurrent(self.context)) }
    }

    /// The loaded kernel that `key` stands for. `source` is called only if it is not loaded yet.
    pub fn function(
        &'static self,
        key: KernelKey,
        source: impl FnOnce() -> KernelSource,
    ) -> Result<Arc<LoadedKernel>> {
        self.functions.get_or_create(key, |key| {
            let compile = || source().compile(self.properties.architecture).map(Arc::new);
            LoadedKernel::load(self, &*self.cubins.get(key).map_or_else(compile, Ok)?).map(Arc::new)
        })
    }

    /// Compiles a kernel, so that [`function`](Self::function) need only load it. It makes no call to the driver, which
    /// could spoil a capture on another thread.
    #[doc(hidden)]
    pub fn precompile(&self, key: KernelKey, source: &KernelSource) -> Result<()> {
        self.cubins
            .get_or_create(key, |_| source.compile(self.properties.architecture).map(Arc::new))
            .map(drop)
    }

    #[doc(hidden)]
    pub fn has_compiled(&self, key: &KernelKey) -> bool {
        self.functions.get(key).is_some() || self.cubins.get(key).is_some()
    }

    /// The most memory that arrays on this GPU have taken at once since the last call.
    pub fn take_peak_bytes(&self) -> Result<u64> {
        let (mut peak, mut reset) = (0u64, 0u64);
        let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH;
        self.bind()?;
        // SAFETY: the pool lives as long as the process, and the attribute is a `u64`.
        unsafe {
            driver!(cuMemPoolGetAttribute(self.pool, attribute, (&raw mut peak).cast()))?;
            driver!(cuMemPoolSetAttribute(self.pool, attribute, (&raw mut reset).cast()))?;
        }
        Ok(peak)
    }

    /// Unloads `module` now or, during a capture, along with the next.
    pub(super) fn unload(&self, module: sys::CUmodule) {
        lock(&self.retired).push(module);
        if let (Ok(_no_capture), Ok(())) = (self.captures.try_write(), self.bind()) {
            let modules = std::mem::take(&mut *lock(&self.retired));
            // SAFETY: nothing refers to the modules, and launches of them have finished once the context has.
            unsafe {
                sys::cuCtxSynchronize();
                for module in modules {
                    sys::cuModuleUnload(module);
                }
            }
        }
    }

    /// Waits for pending frees, then gives the pool's unused memory back to the driver.
    pub(super) fn trim_pool(&self) -> Result<()> {
        let _no_capture = self.captures.write().unwrap_or_else(PoisonError::into_inner);
        self.bind()?;
        // SAFETY: the context is current, and the pool lives as long as the process.
        unsafe {
            driver!(cuCtxSynchronize())?;
            driver!(cuMemPoolTrimTo(self.pool, 0))
        }
    }

    pub(crate) fn release_caches(&self) -> Result<()> {
        self.functions.clear();
        self.cubins.clear();
        self.trim_pool()
    }
}

/// # Safety
/// The driver must be initialised.
unsafe fn read_properties(device: sys::CUdevice) -> Result<Properties> {
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the driver is initialised, and `value` is a live `int`.
        unsafe { driver!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value as usize)
    };
    let (mut name, mut memory_bytes) = ([0u8; 256], 0);
    // SAFETY: the length passed leaves the name's last byte zero.
    unsafe {
        driver!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
        driver!(cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
    }
    let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
    ensure!(
        major >= 8,
        Device,
        "{name} has compute capability {major}.{minor}; the kernels need 8.0 or newer"
    );
    Ok(Properties {
        name,
        architecture: (major * 10 + minor) as u32,
        multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        shared_bytes_per_block: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        memory_bytes,
    })
}
