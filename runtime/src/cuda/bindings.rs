//! Declaring the functions of a [`Library`](super::Library).
//!
//! They are not taken from cudarc, which opens whichever release has the bare name, and whose bindings return
//! statuses as Rust enums: a code from a newer library would be undefined behaviour.

/// Declares `struct Api`, a library's functions that return a status, and `fn api()`, which finds them once.
#[macro_export]
macro_rules! bindings {
    ($library:expr; $($function:ident($($parameter:ty),*);)+) => {
        #[allow(non_snake_case)]
        struct Api {
            $($function: unsafe extern "C" fn($($parameter),*) -> i32,)+
        }

        fn api() -> $crate::shape::Result<&'static Api> {
            static API: std::sync::LazyLock<$crate::shape::Result<Api>> = std::sync::LazyLock::new(|| {
                let library: &$crate::cuda::Library = $library;
                // SAFETY: the signatures are those of the library's header.
                unsafe { Ok(Api { $($function: library.function(stringify!($function))?,)+ }) }
            });
            API.as_ref().map_err(Clone::clone)
        }
    };
}

/// Calls one of the functions that [`bindings`] declared in this module, and checks its status. The module's
/// own `failure` turns a status into an error.
#[macro_export]
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        api().and_then(|api| match (api.$function)($($argument),*) {
            0 => Ok(()),
            status => Err(failure(stringify!($function), status)),
        })
    };
}
