//! Compiling CUDA source to machine code. This needs NVRTC, but no driver or GPU.

use std::ffi::{CStr, CString, c_char, c_void};

use ndgraph_shape::{Error, Result, bail, error};

use super::{Library, disk_cache};
use crate::{bindings, call};

type Raw = *mut c_void;
type Text = *const c_char;

bindings! { Library::NVRTC;
    nvrtcCreateProgram(*mut Raw, Text, Text, i32, *const Text, *const Text);
    nvrtcDestroyProgram(*mut Raw);
    nvrtcAddNameExpression(Raw, Text);
    nvrtcCompileProgram(Raw, i32, *const Text);
    nvrtcGetProgramLogSize(Raw, *mut usize);
    nvrtcGetProgramLog(Raw, *mut u8);
    nvrtcGetLoweredName(Raw, Text, *mut Text);
    nvrtcGetCUBINSize(Raw, *mut usize);
    nvrtcGetCUBIN(Raw, *mut u8);
}

/// From nvrtc.h.
const ERROR_COMPILATION: i32 = 6;

fn failure(function: &str, status: i32) -> Error {
    match status {
        ERROR_COMPILATION => error!(Device, "NVRTC found errors in the source"),
        _ => error!(Device, "{function} failed with status {status}"),
    }
}

/// A self-contained translation unit and the kernel that is wanted from it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct KernelSource {
    pub text: String,
    /// A kernel's name, with template arguments if it has any: `softmax_rows<f16, 8>`.
    pub entry: String,
}

/// Machine code for one kernel.
pub struct Cubin {
    pub(super) symbol: CString,
    pub(super) image: Vec<u8>,
}

impl KernelSource {
    /// The kernel for compute capability `architecture`, from the disk cache if it is there.
    pub fn compile(&self, architecture: u32) -> Result<Cubin> {
        // Hopper's own instructions need the `a` target.
        let target =
            format!("--gpu-architecture=sm_{architecture}{}", if architecture == 90 { "a" } else { "" });
        // The driver's cache would only repeat ours, and threads would queue for it.
        let options = [target.as_str(), "--std=c++17", "--device-as-default-execution-space", "--no-cache"];
        let identity = format!("{}\n{options:?}\n{}\n{}", Library::NVRTC.version()?, self.entry, self.text);
        disk_cache::get_or_compile(&identity, || {
            self.run_compiler(&options)
                .map_err(|error| error.context(format_args!("compiling `{}`", self.entry)))
        })
    }

    fn run_compiler(&self, options: &[&str]) -> Result<Cubin> {
        let c_string =
            |text: &str| CString::new(text).map_err(|_| error!(Value, "CUDA source holds a NUL byte"));
        let (text, entry) = (c_string(&self.text)?, c_string(&self.entry)?);
        let options = options.iter().map(|option| c_string(option)).collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (mut program, none) = (NvrtcProgram(std::ptr::null_mut()), std::ptr::null());
        // SAFETY: the strings outlive the program, and each buffer has the size that NVRTC gave.
        unsafe {
            call!(nvrtcCreateProgram(&mut program.0, text.as_ptr(), c"kernel.cu".as_ptr(), 0, none, none,))?;
            call!(nvrtcAddNameExpression(program.0, entry.as_ptr()))?;
            let (mut size, mut symbol) = (0, std::ptr::null());
            if let Err(failure) =
                call!(nvrtcCompileProgram(program.0, options.len() as i32, options.as_ptr()))
            {
                call!(nvrtcGetProgramLogSize(program.0, &mut size))?;
                let mut log = vec![0u8; size];
                call!(nvrtcGetProgramLog(program.0, log.as_mut_ptr()))?;
                bail!(Device, "{failure}\n{}", String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']));
            }
            call!(nvrtcGetLoweredName(program.0, entry.as_ptr(), &mut symbol))?;
            call!(nvrtcGetCUBINSize(program.0, &mut size))?;
            let mut image = vec![0u8; size];
            call!(nvrtcGetCUBIN(program.0, image.as_mut_ptr()))?;
            Ok(Cubin { symbol: CStr::from_ptr(symbol).to_owned(), image })
        }
    }
}

struct NvrtcProgram(Raw);

impl Drop for NvrtcProgram {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use; a null one gives an error status and nothing else.
        let _nothing_to_do = unsafe { call!(nvrtcDestroyProgram(&mut self.0)) };
    }
}
