//! NumPy's `.npz` format: a zip archive of `.npy` files.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, Write},
    mem::ManuallyDrop,
};

use ndgraph_shape::{Error, Result, ensure, error};
use zip::{
    CompressionMethod, ZipArchive, ZipWriter, read::ZipFile, result::ZipError, write::SimpleFileOptions,
};

use super::{elements::byte_len, npy};
use crate::NDArray;

/// No deflate stream expands by more than this.
const HIGHEST_COMPRESSION: u64 = 1032;
/// Entries up to this size, with their header, need no 64-bit zip fields.
const LARGEST_PLAIN_ENTRY: usize = 1 << 30;

pub(super) fn read(file: File, len: u64) -> Result<Vec<(String, NDArray)>> {
    let mut archive = ZipArchive::new(BufReader::new(file))
        .map_err(|cause| error!(Format, "the file is cut off, or is not a .npz archive ({cause})"))?;
    // Entries may claim the same bytes, so a small archive could otherwise hold any amount.
    let mut unclaimed = len;
    (0..archive.len())
        .map(|index| {
            let mut entry = archive.by_index(index).map_err(from_zip)?;
            let name = entry.name().strip_suffix(".npy").unwrap_or(entry.name()).to_owned();
            let array = read_entry(&mut entry, &mut unclaimed)
                .map_err(|error| error.context(format!("array `{name}`")))?;
            Ok((name, array))
        })
        .collect()
}

fn read_entry(entry: &mut ZipFile<'_, impl Read>, unclaimed: &mut u64) -> Result<NDArray> {
    let (len, stored) = (entry.size(), entry.compressed_size().min(*unclaimed));
    *unclaimed -= stored;
    let expansion = if entry.compression() == CompressionMethod::Stored { 1 } else { HIGHEST_COMPRESSION };
    ensure!(len / expansion <= stored, Format, "the archive is damaged: {stored} bytes cannot hold {len}");
    let array = npy::read(entry, len)?;
    // The checksum is compared only by the read that finds the end.
    ensure!(entry.read(&mut [0])? == 0, Format, "the archive is damaged: the entry is over its {len} bytes");
    Ok(array)
}

pub(super) fn write(file: &mut (impl Write + Seek), arrays: &[(String, NDArray)]) -> Result<()> {
    // Dropped after a failure, the writer would try to finish the archive and complain on stderr.
    let mut archive = ManuallyDrop::new(ZipWriter::new(file));
    for (name, array) in arrays {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(byte_len(array) > LARGEST_PLAIN_ENTRY);
        archive.start_file(format!("{name}.npy"), options).map_err(from_zip)?;
        npy::write(&mut *archive, array)?;
    }
    ManuallyDrop::into_inner(archive).finish().map(drop).map_err(from_zip)
}

fn from_zip(error: ZipError) -> Error {
    io::Error::from(error).into()
}
