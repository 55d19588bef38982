//! Array files and printing, against what NumPy and safetensors wrote through `tests/reference/files.py`.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use ndgraph::{
    Caller, DType, DTypeSet, Device, Error, ErrorKind, NDArray, Order, ShapeInfo, Slice, load_arrays,
    save_arrays,
};
use ndgraph_runtime::{
    Scalar,
    files::{MappedFile, write_atomically},
};
use tempfile::tempdir;

use crate::support::{array, assert_close, assert_fails};

fn fixture(name: &str) -> PathBuf {
    Path::new("tests/reference/files").join(name)
}

pub fn grid(dtype: DType) -> NDArray {
    NDArray::from_scalars(dtype, &[2, 3], (0..6).map(Scalar::Int)).unwrap()
}

#[track_caller]
fn assert_same(got: &NDArray, expected: &NDArray) {
    assert_eq!(got.dtype(), expected.dtype());
    assert_close(got, expected, 0.0);
}

/// Asserts that loading `bytes` from a file called `name` fails with a message that has the name and `cause`.
#[track_caller]
fn assert_refused(name: &str, bytes: &[u8], cause: &str) {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join(name), bytes).unwrap();
    assert_fails(load_arrays(folder.path().join(name)), &[name, cause]);
}

pub fn npy_with_shape(shape: &str) -> Vec<u8> {
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}\n");
    [b"\x93NUMPY\x01\x00".as_slice(), &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat()
}

#[test]
fn reads_every_dtype_however_it_was_saved() {
    let files = [
        ("dtypes.npz", 13),
        ("compressed.npz", 13),
        ("fortran.npz", 13),
        ("big_endian.npz", 12),
        ("dtypes.safetensors", 13),
    ];
    for (file, count) in files {
        let arrays = load_arrays(fixture(file)).unwrap();
        assert_eq!(arrays.len(), count, "{file}");
        arrays.iter().for_each(|(dtype, array)| assert_same(array, &grid(dtype.parse().unwrap())));
    }
}

#[test]
fn reads_each_version_and_rank_0_and_empty_arrays() {
    let load = |name| NDArray::load(fixture(name)).unwrap();
    for name in ["grid.npy", "version2.npy", "version3.npy"] {
        assert_same(&load(name), &grid(DType::Float32));
    }
    assert_same(&load("scalar.npy"), &NDArray::scalar(2.5f64).unwrap());
    assert_same(&load("empty.npy"), &NDArray::zeros(DType::Int32, &[2, 0, 3], Order::C).unwrap());
}

#[test]
fn writes_the_bytes_that_numpy_writes() {
    let folder = tempdir().unwrap();
    for name in ["grid.npy", "row.npy", "scalar.npy", "empty.npy"] {
        let copy = folder.path().join(name.to_uppercase());
        NDArray::load(fixture(name)).unwrap().save(&copy).unwrap();
        assert_eq!(fs::read(copy).unwrap(), fs::read(fixture(name)).unwrap(), "{name}");
    }
}

#[test]
fn saves_every_dtype_and_any_strides_under_any_name() {
    let large = array(Device::Cpu, &(0..300_000).collect::<Vec<i32>>(), &[600, 500]);
    let views = [
        ("transposed", large.permute(&[1, 0])),
        ("reversed", large.slice(1, Slice::new(None, None, -3))),
        ("/a/../\"größe\".npy", large.slice(0, 7..9)),
        ("broadcast", grid(DType::Float16).broadcast_to(&[4, 2, 3])),
        ("empty", large.slice(0, 0..0)),
        ("scalar", NDArray::scalar(-1i8)),
    ];
    let mut arrays: Vec<_> = views.map(|(name, view)| (name.to_owned(), view.unwrap())).into();
    arrays.extend(DTypeSet::ALL.iter().map(|dtype| (dtype.to_string(), grid(dtype))));
    let folder = tempdir().unwrap();
    for name in ["arrays.npz", "arrays.SafeTensors"] {
        save_arrays(folder.path().join(name), &arrays).unwrap();
        let loaded = load_arrays(folder.path().join(name)).unwrap();
        assert_eq!(loaded.len(), arrays.len());
        for (position, (entry, array)) in arrays.iter().enumerate() {
            let found = loaded.iter().position(|loaded| loaded.0 == *entry).unwrap();
            assert!(found == position || name != "arrays.npz", "{entry} is out of order");
            assert_same(&loaded[found].1, array);
        }
    }
}

#[test]
fn a_loaded_array_does_not_depend_on_its_file() {
    let folder = tempdir().unwrap();
    for name in ["x.npy", "x.npz", "x.safetensors"] {
        let path = folder.path().join(name);
        grid(DType::Float32).save(&path).unwrap();
        let loaded = NDArray::load(&path).unwrap();
        fs::write(&path, [0; 512]).unwrap();
        assert_same(&loaded, &grid(DType::Float32));
    }
}

#[test]
fn names_the_cause_of_a_bad_file() {
    for name in ["grid.npy", "dtypes.npz", "compressed.npz", "dtypes.safetensors"] {
        let bytes = fs::read(fixture(name)).unwrap();
        for len in [3, 9, 40, bytes.len() / 2, bytes.len() - 1] {
            assert_refused(name, &bytes[..len], "cut off");
        }
        assert_refused(name, b"", "empty");
        assert_refused(
            name,
            b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n",
            "git lfs pull",
        );
    }
    let grid = fs::read(fixture("grid.npy")).unwrap();
    assert_refused("twice.npy", &grid.repeat(2), "more bytes follow");
    assert_refused("text.npy", b"1.0, 2.0, 3.0\n", "not a .npy file");
    assert_refused("grid.csv", &grid, ".npy, .npz or .safetensors");
    assert_fails(NDArray::load(fixture("dtypes.npz")), &["holds 13 arrays"]);
    for (name, cause) in [
        ("complex.npy", "`<c8`"),
        ("strings.npy", "strings"),
        ("structured.npy", "structured dtypes"),
        ("float8.safetensors", "F8_E4M3"),
    ] {
        assert_fails(load_arrays(fixture(name)), &[name, cause]);
    }
}

#[test]
fn does_not_trust_a_header() {
    assert_refused("large.npy", &npy_with_shape("(1099511627776,)"), "needs 4398046511104 bytes");
    assert_refused("wraps.npy", &npy_with_shape("(4294967296, 4294967296)"), "too large");
    assert_refused("negative.npy", &npy_with_shape("(-1,)"), "damaged");
    assert_refused("nested.npy", &npy_with_shape(&("(".repeat(60) + &")".repeat(60))), "not supported");
}

#[test]
fn notices_a_changed_byte_in_an_archive() {
    let mut bytes = fs::read(fixture("dtypes.npz")).unwrap();
    let five = bytes.windows(8).position(|window| window == 5f64.to_le_bytes()).unwrap();
    bytes[five] = 1;
    assert_refused("changed.npz", &bytes, "checksum");
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out.npz");
    fs::write(&path, "old").unwrap();
    let failure = write_atomically(&path, |file| {
        file.write_all(&[0; 100_000])?;
        Err(Error::new(ErrorKind::Io, "the disk is full"))
    });
    assert_fails(failure, &["out.npz", "the disk is full"]);
    let entry = ("x".to_owned(), grid(DType::Int8));
    assert_fails(save_arrays(&path, &[entry.clone(), entry]), &["two arrays are named `x`"]);
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

fn arrays_of_a_mapped_file_share_no_bytes(device: Device) {
    const LEN: usize = 100_000;
    let folder = tempdir().unwrap();
    let (path, contents) =
        (folder.path().join("weights"), (0..LEN + 32).map(|index| (index % 251) as u8).collect::<Vec<_>>());
    fs::write(&path, &contents).unwrap();
    let file = MappedFile::open(&path).unwrap();
    let info = ShapeInfo::dense(DType::UInt8, &[LEN], Order::C).unwrap();
    // They overlap, and the last is not aligned.
    let arrays = [16, 16, 0, 32, 1].map(|start| {
        let (array, mut expected) = (
            file.array(info.clone(), start..start + LEN).unwrap().to_device(device),
            contents[start..][..LEN].to_vec(),
        );
        for _ in 0..2 {
            assert_eq!(array.to_vec::<u8>().unwrap(), expected);
            array.leave_to_file();
        }
        let first = array.slice(0, 0..1).unwrap();
        Caller::new("add").inputs([&first, &first]).out(&first).run().unwrap();
        expected[0] *= 2;
        array.leave_to_file();
        (array, expected)
    });
    assert_eq!([file.bytes(), &fs::read(&path).unwrap()], [&contents; 2]);
    assert_fails(file.array(info.clone(), 48..48 + LEN), &["cut off"]);
    assert_fails(file.array(info, 0..16), &["needs 100000 bytes"]);
    drop(file);
    arrays.iter().for_each(|(array, expected)| assert_eq!(&array.to_vec::<u8>().unwrap(), expected));
}

on_each_device!(arrays_of_a_mapped_file_share_no_bytes);

#[test]
fn prints_as_numpy_does() {
    let expected: Vec<String> = serde_json::from_slice(&fs::read(fixture("printed.json")).unwrap()).unwrap();
    let arrays = load_arrays(fixture("printed.npz")).unwrap();
    assert_eq!(arrays.len(), expected.len());
    for ((name, array), expected) in arrays.iter().zip(expected) {
        assert_eq!(array.to_string(), expected, "{name}, of {}", array.dtype());
    }
}

#[test]
fn prints_the_corners_of_an_array_too_large_to_copy() {
    let huge = NDArray::scalar(7u8).unwrap().broadcast_to(&[1 << 50]).unwrap();
    assert_eq!(huge.to_string(), "[7 7 7 ... 7 7 7]");
}

#[test]
fn printing_reports_values_that_cannot_be_read() {
    let array = grid(DType::Int32);
    let _writing = NDArray::prepare_primary_use(&[&array], &[]).unwrap();
    let error = array.try_to_string().unwrap_err();
    assert_eq!(array.to_string(), format!("<int32[2, 3]: {error}>"));
}
