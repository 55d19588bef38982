//! The helpers that are written in Python, in `ndgraph/_interop.py`.

use pyo3::{prelude::*, sync::PyOnceLock};

pub fn interop(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static INTEROP: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    Ok(INTEROP.get_or_try_init(py, || py.import("ndgraph._interop").map(Bound::unbind))?.bind(py))
}
