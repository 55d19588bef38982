//! Unix permissions and symbolic links, when saving files and when finding a model's weights.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use ndgraph::{DType, NDArray};
use ndgraph_runtime::files::resolve_beside;
use tempfile::tempdir;

use crate::{files::grid, support::assert_fails};

#[test]
fn saving_treats_permissions_and_links_as_an_ordinary_write_does() {
    let folder = tempdir().unwrap();
    let [plain, saved, link] = ["plain", "saved.npy", "link.npy"].map(|name| folder.path().join(name));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    fs::write(&plain, "").unwrap();
    grid(DType::Int8).save(&saved).unwrap();
    assert_eq!(mode(&saved), mode(&plain));

    fs::set_permissions(&saved, Permissions::from_mode(0o640)).unwrap();
    symlink(&saved, &link).unwrap();
    grid(DType::Int16).save(&link).unwrap();
    assert_eq!((mode(&saved), NDArray::load(&saved).unwrap().dtype()), (0o640, DType::Int16));

    fs::set_permissions(&saved, Permissions::from_mode(0o440)).unwrap();
    for path in [&saved, &link] {
        assert_fails(grid(DType::Int8).save(path), &["read-only"]);
    }
    assert_eq!(NDArray::load(&saved).unwrap().dtype(), DType::Int16);

    fs::remove_file(&saved).unwrap();
    grid(DType::Int32).save(&link).unwrap();
    assert_eq!((link.is_symlink(), NDArray::load(&saved).unwrap().dtype()), (true, DType::Int32));

    fs::remove_file(&saved).unwrap();
    symlink(&link, &saved).unwrap();
    assert_fails(grid(DType::Int8).save(&link), &["link.npy", "circle"]);
}

#[test]
fn weights_stay_in_the_models_folder_or_its_cache() {
    let root = tempdir().unwrap();
    let at = |path: &str| root.path().join(path);
    fs::create_dir_all(at("model/parts")).unwrap();
    fs::create_dir(at("blobs")).unwrap();
    for file in ["model/plain.json", "model/parts/w", "blobs/graph", "blobs/weights", "outside"] {
        fs::write(at(file), "").unwrap();
    }
    for (link, target) in
        [("cached.json", "blobs/graph"), ("cached", "blobs/weights"), ("out", "outside"), ("up", "")]
    {
        symlink(Path::new("..").join(target), at("model").join(link)).unwrap();
    }
    let (plain, cached) = (at("model/plain.json"), at("model/cached.json"));
    assert_eq!(resolve_beside(&plain, "./parts/w").unwrap(), at("model/parts/w"));
    assert_eq!(resolve_beside(&cached, "cached").unwrap(), at("model/cached"));
    for path in ["../outside", at("outside").to_str().unwrap(), "out", "up/outside"] {
        assert_fails(resolve_beside(&plain, path), &["leaves the graph's folder"]);
        assert_fails(resolve_beside(&cached, path), &["leaves the graph's folder"]);
    }
    assert_fails(resolve_beside(&plain, "cached"), &["leaves the graph's folder"]);
    assert_fails(resolve_beside(&plain, "parts"), &["not a regular file"]);
}

/// The layout of huggingface_hub 2.8, where a large file is in a store of the whole cache and a small one is not.
#[test]
fn weights_may_be_in_the_shared_store_of_a_hugging_face_cache() {
    let root = tempdir().unwrap();
    let at = |path: &str| root.path().join(path);
    for folder in ["blobs/aa", "blobs/bb", "models--a/blobs", "models--a/snapshots/1/onnx"] {
        fs::create_dir_all(at(folder)).unwrap();
    }
    for file in ["blobs/aa/aa1", "blobs/bb/bb2", "models--a/blobs/small", "token"] {
        fs::write(at(file), "").unwrap();
    }
    for (name, target) in [("large", "blobs/aa/aa1"), ("weights", "blobs/bb/bb2"), ("secret", "token")] {
        symlink(Path::new("../..").join(target), at("models--a/blobs").join(name)).unwrap();
    }
    let snapshot = at("models--a/snapshots/1/onnx");
    for name in ["small", "large", "weights", "secret"] {
        symlink(Path::new("../../../blobs").join(name), snapshot.join(name)).unwrap();
    }
    assert_fails(resolve_beside(snapshot.join("large"), "weights"), &["leaves the graph's folder"]);
    fs::write(at("blobs/.huggingface-shared-blobs"), "1").unwrap();
    for (model, weights) in [("small", "weights"), ("large", "weights"), ("large", "small")] {
        assert_eq!(resolve_beside(snapshot.join(model), weights).unwrap(), snapshot.join(weights));
        assert_fails(resolve_beside(snapshot.join(model), "secret"), &["leaves the graph's folder"]);
    }
}
