//! The files that hold inputs and outputs.

use std::io::{Cursor, Write};

use eggfuse_formats::arrays::{self, npy_bytes, proto_bytes};
use eggfuse_ir::{Elem, Tensor};
use zip::write::{SimpleFileOptions, ZipWriter};

use crate::build::*;

fn read(name: &str, bytes: &[u8]) -> Result<Vec<(Option<String>, Tensor)>, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    arrays::read(&folder.path().join(name)).map_err(|error| error.to_string())
}

#[test]
fn every_type_and_rank_reads_back() {
    for (elem, sizes) in
        Elem::ALL.into_iter().flat_map(|elem| [&[][..], &[3], &[2, 0], &[2, 3]].map(|s| (elem, s)))
    {
        let tensor = counting(sizes).convert(elem).unwrap();
        assert_eq!(
            read("x.pb", &proto_bytes("x", tensor.view())).unwrap(),
            [(Some("x".into()), tensor.clone())]
        );
        let stored = tensor.convert(if elem == Elem::Bf16 { Elem::F32 } else { elem }).unwrap();
        assert_eq!(read("x.npy", &npy_bytes(tensor.view())).unwrap(), [(None, stored)]);
    }
}

#[test]
fn npy_may_be_big_endian_and_column_major() {
    let header = b"{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n";
    let data = [0i16, 3, 1, 4, 2, 5].map(i16::to_be_bytes).concat();
    let bytes = [&b"\x93NUMPY\x01\x00"[..], &[header.len() as u8, 0], header, &data].concat();
    assert_eq!(read("x", &bytes).unwrap(), [(None, counting(&[2, 3]).convert(Elem::I16).unwrap())]);
}

#[test]
fn archives_name_their_tensors_and_are_refused_when_cut_short() {
    let tensor = counting(&[2]);
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("x.npy", SimpleFileOptions::default()).unwrap();
    zip.write_all(&npy_bytes(tensor.view())).unwrap();
    let header = br#"{"x":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}"#;
    let files = [
        ("x.npz", zip.finish().unwrap().into_inner()),
        ("x.safetensors", [&(header.len() as u64).to_le_bytes()[..], header, tensor.data()].concat()),
        ("x.pb", proto_bytes("x", tensor.view())),
    ];
    for (name, bytes) in files {
        assert_eq!(read(name, &bytes).unwrap(), [(Some("x".into()), tensor.clone())]);
        assert_says(&read(name, &bytes[..bytes.len() / 2]).unwrap_err(), name);
    }
}
