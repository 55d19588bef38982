//! Loading NVIDIA's shared libraries, with an error that names whatever is missing. None is ever closed.

use std::{
    error::Error as _,
    fs,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use ndgraph_shape::{Error, Result, ensure, error};

use super::library_folders::{PYTHON_PACKAGES, listed, matches, usual_folders};

/// One of the libraries that the CUDA path loads.
pub struct Library {
    file: &'static str,
    remedy: &'static str,
    /// A function that every release has, whose address tells which file the loader chose.
    version_function: &'static str,
    /// Reads the version from that function.
    version: unsafe fn(&Loaded) -> Result<String>,
    /// Opens what the library would otherwise miss only in the middle of a call.
    complete: fn(&Loaded) -> Result<()>,
    loaded: OnceLock<Result<Loaded>>,
}

struct Loaded {
    library: &'static Library,
    handle: &'static libloading::Library,
    path: PathBuf,
    /// Where it was found, unless the system's loader found it.
    folder: Option<PathBuf>,
}

static DRIVER: Library = Library {
    file: "libcuda.so.1",
    remedy: "it comes with the NVIDIA driver, version 580 or newer",
    version_function: "cuDriverGetVersion",
    version: |driver| {
        // SAFETY: this function writes one number.
        let number = unsafe { driver.written_version() }?;
        Ok(format!("CUDA {}.{}", number / 1000, number % 1000 / 10))
    },
    complete: |driver| {
        // cudarc opens the driver again by its bare name, and panics if that fails.
        // SAFETY: NVIDIA's libraries have initialisers with no preconditions.
        let is_visible = unsafe { cudarc::driver::sys::is_culib_present() };
        ensure!(is_visible, Device, "{} is not NVIDIA's driver", driver.path.display());
        Ok(())
    },
    loaded: OnceLock::new(),
};

static NVRTC: Library = Library {
    file: "libnvrtc.so.13",
    remedy: "install the CUDA 13 toolkit or run `pip install nvidia-cuda-nvrtc`",
    version_function: "nvrtcVersion",
    version: |nvrtc| {
        let (name, mut major, mut minor) = (NVRTC.version_function, 0, 0);
        // SAFETY: that is its signature, and the pointers are to live locals. It fails only for null ones.
        unsafe {
            nvrtc.function::<unsafe extern "C" fn(*mut i32, *mut i32) -> i32>(name)?(&mut major, &mut minor)
        };
        Ok(format!("{major}.{minor}"))
    },
    complete: |nvrtc| nvrtc.open_part(&format!("libnvrtc-builtins.so.{}", nvrtc.version()?)),
    loaded: OnceLock::new(),
};

static CUBLAS_LT: Library = Library {
    file: "libcublasLt.so.13",
    remedy: "install the CUDA 13 toolkit or run `pip install nvidia-cublas`",
    version_function: "cublasLtGetVersion",
    version: Loaded::returned_version,
    complete: |_| Ok(()),
    loaded: OnceLock::new(),
};

static CUDNN: Library = Library {
    file: "libcudnn.so.9",
    remedy: "install cuDNN 9 for CUDA 13 or run `pip install nvidia-cudnn-cu13`",
    version_function: "cudnnGetVersion",
    version: Loaded::returned_version,
    complete: |cudnn| {
        // It opens its parts by their bare names, and aborts the process if the first of these is missing.
        let needed = ["graph", "heuristic", "engines_precompiled", "engines_runtime_compiled"];
        needed.iter().try_for_each(|part| cudnn.open_part(&format!("libcudnn_{part}.so.9")))?;
        let mut others = cudnn.folder.iter().flat_map(|folder| matches(folder, "libcudnn_*.so.9"));
        others.try_for_each(|part| CUDNN.open_file(&part).map(drop))
    },
    loaded: OnceLock::new(),
};

static CUSOLVER: Library = Library {
    file: "libcusolver.so.12",
    remedy: "install the CUDA 13 toolkit or run `pip install nvidia-cusolver`",
    version_function: "cusolverGetVersion",
    version: |cusolver| {
        // SAFETY: this function writes one number.
        let number = unsafe { cusolver.written_version() }?;
        Ok(format!("{}.{}.{}", number / 1000, number / 100 % 10, number % 100))
    },
    complete: |_| Ok(()),
    loaded: OnceLock::new(),
};

static NCCL: Library = Library {
    file: "libnccl.so.2",
    remedy: "install NCCL for CUDA 13 or run `pip install nvidia-nccl-cu13`",
    version_function: "ncclGetVersion",
    // SAFETY: this function writes one number.
    version: |nccl| unsafe { nccl.written_version() }.map(dotted),
    complete: |_| Ok(()),
    loaded: OnceLock::new(),
};

impl Library {
    pub const DRIVER: &Self = &DRIVER;
    pub const NVRTC: &Self = &NVRTC;
    pub const CUBLAS_LT: &Self = &CUBLAS_LT;
    pub const CUDNN: &Self = &CUDNN;
    pub const CUSOLVER: &Self = &CUSOLVER;
    pub const NCCL: &Self = &NCCL;

    /// Has the wheels in these folders of packages found before those of any other Python.
    pub fn seek_wheels_in(packages: Vec<PathBuf>) {
        PYTHON_PACKAGES.get_or_init(|| packages);
    }

    pub fn file_name(&self) -> &'static str {
        self.file
    }

    /// Loads the library once, and gives its file with links followed.
    pub fn load(&'static self) -> Result<&'static Path> {
        Ok(&self.loaded()?.path)
    }

    /// The version that the library itself reports.
    pub fn version(&'static self) -> Result<String> {
        self.loaded()?.version()
    }

    /// # Safety
    /// `F` must be the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(&'static self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type.
        unsafe { self.loaded()?.function(name) }
    }

    fn loaded(&'static self) -> Result<&'static Loaded> {
        self.loaded.get_or_init(|| self.open()).as_ref().map_err(Clone::clone)
    }

    fn open(&'static self) -> Result<Loaded> {
        ensure!(cfg!(target_os = "linux"), Device, "ndgraph supports CUDA only on Linux");
        let holder =
            |folders: Vec<PathBuf>| folders.into_iter().find(|folder| folder.join(self.file).is_file());
        let open_in = |folder: Option<PathBuf>| {
            let path = folder.clone().unwrap_or_default().join(self.file);
            Ok::<_, Error>(Loaded { library: self, handle: self.open_file(&path)?, path, folder })
        };
        let mut loaded = match holder(listed("NDGRAPH_CUDA_PATH")) {
            None => open_in(None).or_else(|error| open_in(Some(holder(usual_folders()).ok_or(error)?))),
            chosen => open_in(chosen),
        }?;
        // SAFETY: any function's address is a pointer.
        let address: *const () = unsafe { loaded.function(self.version_function) }?;
        loaded.path = mapped_file(address.addr()).unwrap_or(loaded.path);
        (self.complete)(&loaded).map(|()| loaded)
    }

    fn open_file(&self, file: &Path) -> Result<&'static libloading::Library> {
        // SAFETY: NVIDIA's libraries have initialisers with no preconditions.
        let handle = unsafe { libloading::Library::new(file) }.map_err(|failure| {
            let (file, remedy) = (file.display(), self.remedy);
            let cause = failure.source().map(ToString::to_string).unwrap_or_default();
            // That the file itself is absent goes without saying.
            if cause.is_empty()
                || cause.starts_with(&format!("{file}: cannot open shared object file: No such"))
            {
                let advice = "If it is installed, add its folder to NDGRAPH_CUDA_PATH";
                error!(Device, "CUDA needs {file}, which was not found: {remedy}. {advice}")
            } else {
                error!(Device, "CUDA needs {file}, which could not be loaded ({cause}): {remedy}")
            }
        })?;
        Ok(Box::leak(Box::new(handle)))
    }
}

impl Loaded {
    /// # Safety
    /// As for [`Library::function`].
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library stays open.
        let function = unsafe { self.handle.get::<F>(name.as_bytes()) };
        Ok(*function.map_err(|_| error!(Device, "{} has no function {name}", self.path.display()))?)
    }

    /// A part beside the library comes before the loader's choice, which may be of another release.
    fn open_part(&self, file: &str) -> Result<()> {
        let folders = self.folder.as_deref().into_iter().chain(self.path.parent());
        let beside = folders.map(|folder| folder.join(file)).find(|path| path.is_file());
        let opened = self.library.open_file(beside.as_deref().unwrap_or(file.as_ref()));
        opened.map(drop).map_err(|error| error.context(format_args!("{} lacks a part", self.path.display())))
    }

    fn version(&self) -> Result<String> {
        // SAFETY: each library above has the reader that fits its function.
        unsafe { (self.library.version)(self) }
    }

    /// # Safety
    /// The version function must write one `int` and return a status.
    unsafe fn written_version(&self) -> Result<usize> {
        let (name, mut number) = (self.library.version_function, 0);
        // SAFETY: the caller vouches for the type, and the pointer is to a live local.
        let status = unsafe { self.function::<unsafe extern "C" fn(*mut i32) -> i32>(name)?(&mut number) };
        ensure!(status == 0, Device, "{name} failed with status {status}");
        Ok(number as usize)
    }

    /// # Safety
    /// The version function must take nothing and return a `size_t`.
    unsafe fn returned_version(&self) -> Result<String> {
        // SAFETY: the caller vouches for the type.
        Ok(dotted(unsafe {
            self.function::<unsafe extern "C" fn() -> usize>(self.library.version_function)?()
        }))
    }
}

/// 91400 is 9.14.0.
fn dotted(number: usize) -> String {
    format!("{}.{}.{}", number / 10_000, number / 100 % 100, number % 100)
}

/// The file that is mapped at `address`.
fn mapped_file(address: usize) -> Option<PathBuf> {
    let file = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        Some(line[line.find('/').filter(|_| range.contains(&address))?..].into())
    };
    String::from_utf8_lossy(&fs::read("/proc/self/maps").ok()?).lines().find_map(file)
}
