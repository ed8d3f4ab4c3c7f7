//! The header of one GGUF file: its metadata, and where its tensors lie.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use eggfuse_dialects::quant::BlockFormat;
use eggfuse_ir::Elem;
use serde_json::{Map, Value};

use crate::checkpoint::shards::{Encoding, Stored};
use crate::weight_files::PinnedFile;

pub(super) const MAGIC: &[u8; 4] = b"GGUF";
/// Several times what the largest vocabularies take.
const MAX_BYTES: usize = 1 << 27;
const MAX_VALUES: usize = 1 << 22;
const MAX_ENTRIES: usize = 1 << 16;
const MAX_RANK: usize = 4;
const DEFAULT_ALIGNMENT: u64 = 32;
const ARRAY: u32 = 9;

/// By their numbers. Those with a dash have been withdrawn.
const TYPES: &str = "f32 f16 q4_0 q4_1 - - q5_0 q5_1 q8_0 q8_1 q2_k q3_k q4_k q5_k q6_k q8_k iq2_xxs iq2_xs iq3_xxs iq1_s \
    iq4_nl iq3_s iq2_s iq4_xs i8 i16 i32 i64 f64 iq1_m bf16 - - - tq1_0 tq2_0 - - - mxfp4 nvfp4 q1_0";

pub(super) struct Header {
    pub metadata: Map<String, Value>,
    pub tensors: Vec<Stored>,
}

struct Source<'a> {
    file: &'a PinnedFile,
    position: usize,
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = buffer.len().min(self.file.len() - self.position);
        self.file
            .copy(self.position, &mut buffer[..count])
            .map_err(|error| io::Error::other(error.message.clone()))?;
        self.position += count;
        Ok(count)
    }
}

struct Parser<'a> {
    source: BufReader<Source<'a>>,
    position: usize,
    length: usize,
    values_left: usize,
}

impl Header {
    pub(super) fn read(name: &Arc<str>, file: &PinnedFile) -> Result<Header, String> {
        let source = BufReader::with_capacity(1 << 16, Source { file, position: 0 });
        let mut parser = Parser { source, position: 0, length: file.len(), values_left: MAX_VALUES };
        parser.header(name).map_err(|message| format!("{name}: {message}"))
    }
}

impl Parser<'_> {
    fn header(&mut self, file: &Arc<str>) -> Result<Header, String> {
        if self.bytes().ok().as_ref() != Some(MAGIC) {
            return Err("expected a GGUF file, found one that does not start with \"GGUF\"".into());
        }
        match self.word()? {
            2 | 3 => {}
            version if version.swap_bytes() <= 3 => {
                return Err("expected a little-endian GGUF file, found a big-endian one".into());
            }
            version => return Err(format!("expected version 2 or 3 of GGUF, found {version}")),
        }
        let (tensors, keys) = (self.count("tensors", MAX_ENTRIES)?, self.count("keys", MAX_ENTRIES)?);
        let mut metadata = Map::new();
        for _ in 0..keys {
            let key = self.text()?;
            let value = self
                .word()
                .and_then(|kind| self.value(kind))
                .map_err(|message| format!("{key:.200}: {message}"))?;
            if metadata.insert(key.clone(), value).is_some() {
                return Err(format!("{key:.200}: expected it once, found it twice"));
            }
        }
        let mut tensors = (0..tensors).map(|_| self.tensor(file)).collect::<Result<Vec<_>, _>>()?;
        let alignment = metadata.get("general.alignment").map_or(Some(DEFAULT_ALIGNMENT), Value::as_u64);
        let alignment = alignment
            .filter(|bytes| bytes.is_power_of_two())
            .ok_or("general.alignment: expected a power of two")?;
        let start = self.position.next_multiple_of(alignment as usize);
        for tensor in &mut tensors {
            tensor.offset = tensor.offset.saturating_add(start);
            self.check(tensor).map_err(|message| format!("tensor {:.200?}: {message}", tensor.name))?;
        }
        Ok(Header { metadata, tensors })
    }

    fn tensor(&mut self, file: &Arc<str>) -> Result<Stored, String> {
        let (name, rank) = (self.text()?, self.word()? as usize);
        if rank > MAX_RANK {
            return Err(format!("tensor {name:.200?}: expected at most {MAX_RANK} axes, found {rank}"));
        }
        let mut sizes =
            (0..rank).map(|_| self.count("elements", usize::MAX)).collect::<Result<Vec<_>, _>>()?;
        sizes.reverse();
        let (encoding, offset) = (encoding(self.word()?), self.count("bytes", usize::MAX)?);
        Ok(Stored { name, file: file.clone(), offset, encoding, sizes })
    }

    fn check(&self, Stored { offset, encoding, sizes, .. }: &Stored) -> Result<(), String> {
        let (size, bytes) = match encoding.clone()? {
            Encoding::Floats(elem) => (1, elem.bytes()),
            Encoding::Blocks(format) => (format.size, format.bytes),
        };
        if !sizes.last().unwrap_or(&1).is_multiple_of(size) {
            return Err(format!("expected rows of whole blocks of {size}, found the shape {sizes:?}"));
        }
        let count = sizes.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
        match (count / size).saturating_mul(bytes).saturating_add(*offset) {
            end if end > self.length => {
                Err(format!("it ends at byte {end}, but the file has {}; it may be cut short", self.length))
            }
            _ => Ok(()),
        }
    }

    fn value(&mut self, kind: u32) -> Result<Value, String> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.word()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => float(f32::from_le_bytes(self.bytes()?).into()),
            7 => (self.bytes()? != [0]).into(),
            8 => self.text()?.into(),
            ARRAY => {
                let (kind, count) = (self.word()?, self.count("more values", self.values_left)?);
                if kind == ARRAY {
                    return Err("expected a list of plain values, found one of lists".into());
                }
                self.values_left -= count;
                (0..count).map(|_| self.value(kind)).collect::<Result<_, _>>()?
            }
            10 => u64::from_le_bytes(self.bytes()?).into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => float(f64::from_le_bytes(self.bytes()?)),
            _ => return Err(format!("expected a type of value from 0 to 12, found {kind}")),
        })
    }

    fn text(&mut self) -> Result<String, String> {
        let length = self.count("bytes of text", MAX_BYTES)?;
        self.advance(length)?;
        let mut bytes = vec![0; length];
        self.source.read_exact(&mut bytes).map_err(|cause| cause.to_string())?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn count(&mut self, what: &str, most: usize) -> Result<usize, String> {
        let count = u64::from_le_bytes(self.bytes()?);
        let within = usize::try_from(count).ok().filter(|&count| count <= most);
        within.ok_or_else(|| {
            format!("expected at most {most} {what} before byte {}, found {count}", self.position)
        })
    }

    fn word(&mut self) -> Result<u32, String> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], String> {
        let mut bytes = [0; N];
        self.advance(N)?;
        self.source.read_exact(&mut bytes).map_err(|cause| cause.to_string())?;
        Ok(bytes)
    }

    fn advance(&mut self, bytes: usize) -> Result<(), String> {
        self.position += bytes;
        match self.position {
            end if end > self.length => {
                Err(format!("the header goes on past the file's {} bytes; it may be cut short", self.length))
            }
            end if end > MAX_BYTES => {
                Err(format!("the header is longer than the limit of {MAX_BYTES} bytes"))
            }
            _ => Ok(()),
        }
    }
}

/// One that is not finite becomes text, which no setting takes for a number or for nothing.
fn float(value: f64) -> Value {
    if value.is_finite() { value.into() } else { value.to_string().into() }
}

fn encoding(number: u32) -> Result<Encoding, String> {
    let known = |name: &str| match name {
        "f32" => Some(Encoding::Floats(Elem::F32)),
        "f16" => Some(Encoding::Floats(Elem::F16)),
        "bf16" => Some(Encoding::Floats(Elem::Bf16)),
        name => BlockFormat::named(name).map(Encoding::Blocks),
    };
    let name = TYPES.split(' ').nth(number as usize).filter(|&name| name != "-");
    name.and_then(known).ok_or_else(|| {
        let expected =
            Vec::from_iter(TYPES.split(' ').filter(|name| known(name).is_some())).join(", ").to_uppercase();
        format!(
            "expected one of {expected}, found {}",
            name.map_or(format!("the type {number}"), str::to_uppercase)
        )
    })
}
