//! Serialises a header as GGUF version 3.

use super::{Header, MAGIC, Value, wire};
use anyhow::{Result, bail};

impl Header {
    /// The file's bytes up to the start of the data section.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut out = Output(MAGIC.to_vec());
        out.u32(3);
        out.count(self.tensors.len());
        out.count(self.metadata.len());
        for (key, value) in &self.metadata {
            out.text(key);
            out.value(key, value)?;
        }
        for tensor in &self.tensors {
            out.text(&tensor.name);
            out.u32(tensor.shape.len() as u32);
            tensor.shape.iter().for_each(|&length| out.u64(length));
            out.u32(tensor.kind.0);
            out.u64(tensor.offset);
        }
        let mut bytes = out.0;
        bytes.resize(bytes.len().next_multiple_of(self.alignment() as usize), 0);
        Ok(bytes)
    }
}

struct Output(Vec<u8>);

impl Output {
    fn u32(&mut self, number: u32) {
        self.0.extend_from_slice(&number.to_le_bytes());
    }

    fn u64(&mut self, number: u64) {
        self.0.extend_from_slice(&number.to_le_bytes());
    }

    fn count(&mut self, count: usize) {
        self.u64(count as u64);
    }

    fn text(&mut self, text: &str) {
        self.count(text.len());
        self.0.extend_from_slice(text.as_bytes());
    }

    fn scalar(&mut self, wire_type: u32, bytes: &[u8]) {
        self.u32(wire_type);
        self.0.extend_from_slice(bytes);
    }

    fn array_of(&mut self, wire_type: u32, count: usize) {
        self.u32(wire::ARRAY);
        self.u32(wire_type);
        self.count(count);
    }

    fn value(&mut self, key: &str, value: &Value) -> Result<()> {
        match value {
            Value::U32(number) => self.scalar(wire::U32, &number.to_le_bytes()),
            Value::I32(number) => self.scalar(wire::I32, &number.to_le_bytes()),
            Value::F32(number) => self.scalar(wire::F32, &number.to_le_bytes()),
            Value::Bool(flag) => self.scalar(wire::BOOL, &[u8::from(*flag)]),
            Value::Text(text) => {
                self.u32(wire::TEXT);
                self.text(text);
            }
            Value::I32s(numbers) => {
                self.array_of(wire::I32, numbers.len());
                numbers.iter().for_each(|number| self.u32(number.cast_unsigned()));
            }
            Value::Texts(texts) => {
                self.array_of(wire::TEXT, texts.len());
                texts.iter().for_each(|text| self.text(text));
            }
            Value::Skipped(_) => bail!("{key} was skipped when reading and cannot be written"),
        }
        Ok(())
    }
}
