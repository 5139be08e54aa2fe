//! Serialises a header as GGUF version 3.

use super::{Header, MAGIC, Value, wire};
use anyhow::{Context, Result};

impl Header {
    /// The file's bytes up to the start of the data section.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut out =
            [&MAGIC[..], &3u32.to_le_bytes(), &count(self.tensors.len()), &count(self.metadata.len())].concat();
        for (key, value) in &self.metadata {
            let (wire_type, bytes) =
                encode(value).with_context(|| format!("{key} was skipped when reading and cannot be written"))?;
            out.extend(text(key));
            out.extend(wire_type.to_le_bytes());
            out.extend(bytes);
        }
        for tensor in &self.tensors {
            out.extend(text(&tensor.name));
            out.extend((tensor.shape.len() as u32).to_le_bytes());
            out.extend(tensor.shape.iter().flat_map(|length| length.to_le_bytes()));
            out.extend(tensor.kind.0.to_le_bytes());
            out.extend(tensor.offset.to_le_bytes());
        }
        out.resize(out.len().next_multiple_of(self.alignment() as usize), 0);
        Ok(out)
    }
}

/// A value's wire type and its bytes.
fn encode(value: &Value) -> Option<(u32, Vec<u8>)> {
    Some(match value {
        Value::U32(number) => (wire::U32, number.to_le_bytes().into()),
        Value::I32(number) => (wire::I32, number.to_le_bytes().into()),
        Value::F32(number) => (wire::F32, number.to_le_bytes().into()),
        Value::Bool(flag) => (wire::BOOL, vec![u8::from(*flag)]),
        Value::Text(words) => (wire::TEXT, text(words)),
        Value::I32s(numbers) => array(wire::I32, numbers.len(), numbers.iter().flat_map(|it| it.to_le_bytes())),
        Value::Texts(texts) => array(wire::TEXT, texts.len(), texts.iter().flat_map(|it| text(it))),
        Value::Skipped(_) => return None,
    })
}

fn array(wire_type: u32, length: usize, items: impl Iterator<Item = u8>) -> (u32, Vec<u8>) {
    (wire::ARRAY, wire_type.to_le_bytes().into_iter().chain(count(length)).chain(items).collect())
}

fn text(text: &str) -> Vec<u8> {
    [&count(text.len())[..], text.as_bytes()].concat()
}

fn count(count: usize) -> [u8; 8] {
    (count as u64).to_le_bytes()
}
