//! How weights and cached keys and values are stored.

use std::fmt;
use std::str::FromStr;

use kernelfleet_ops::{dtype_bytes, printable};
use serde::{Serialize, Serializer};

/// GGUF's tensor types: number, name, and the bytes and weights in a block.
const GGUF_TYPES: [(u32, &str, u32, u32); 27] = [
    (0, "f32", 4, 1),
    (1, "f16", 2, 1),
    (2, "q4_0", 18, 32),
    (3, "q4_1", 20, 32),
    (6, "q5_0", 22, 32),
    (7, "q5_1", 24, 32),
    (8, "q8_0", 34, 32),
    (10, "q2_k", 84, 256),
    (11, "q3_k", 110, 256),
    (12, "q4_k", 144, 256),
    (13, "q5_k", 176, 256),
    (14, "q6_k", 210, 256),
    (16, "iq2_xxs", 66, 256),
    (17, "iq2_xs", 74, 256),
    (18, "iq3_xxs", 98, 256),
    (19, "iq1_s", 50, 256),
    (20, "iq4_nl", 18, 32),
    (21, "iq3_s", 110, 256),
    (22, "iq2_s", 82, 256),
    (23, "iq4_xs", 136, 256),
    (29, "iq1_m", 56, 256),
    (30, "bf16", 2, 1),
    (34, "tq1_0", 54, 256),
    (35, "tq2_0", 66, 256),
    (39, "mxfp4", 17, 32),
    (40, "nvfp4", 36, 64),
    (41, "q1_0", 18, 128),
];

/// A number format, such as `bf16`, `fp8`, `int4` or `q4_k`.
#[derive(Clone, Debug, PartialEq)]
pub struct Precision {
    name: String,
    bytes: f64,
    in_blocks: bool,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("unknown precision `{0}`; give one such as f16, bf16, f32, fp8, int8, int4, q8_0 or q4_k")]
pub struct UnknownPrecision(String);

impl Precision {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// For each number, with its share of a block's scales.
    pub fn bytes(&self) -> f64 {
        self.bytes
    }

    pub(crate) fn f16() -> Self {
        Self { name: "f16".to_owned(), bytes: 2.0, in_blocks: false }
    }

    pub(crate) fn of_gguf_type(number: u32) -> Option<Self> {
        let (_, name, bytes, weights) = *GGUF_TYPES.iter().find(|row| row.0 == number)?;
        Some(Self { name: name.to_owned(), bytes: f64::from(bytes) / f64::from(weights), in_blocks: weights > 1 })
    }

    /// What passes between ops: narrow weights are widened to 16 bits.
    pub(crate) fn of_activations(&self) -> Self {
        if self.bytes >= 2.0 { self.clone() } else { Self::f16() }
    }

    /// GGUF quantises the embeddings and the output head with the rest. Other schemes leave them in 16 bits.
    pub(crate) fn of_embeddings(&self) -> Self {
        if self.in_blocks { self.clone() } else { self.of_activations() }
    }

    /// Whether kernels measured with this label speak for this precision. f16 and bf16 run at one speed.
    pub(crate) fn runs_like(&self, label: &str) -> bool {
        let is_half = |name: &str| ["f16", "bf16"].contains(&name);
        label.parse::<Self>().is_ok_and(|other| other.name == self.name || is_half(&other.name) && is_half(&self.name))
    }
}

impl FromStr for Precision {
    type Err = UnknownPrecision;

    fn from_str(text: &str) -> Result<Self, UnknownPrecision> {
        let lower = text.trim().to_ascii_lowercase();
        let name = match lower.as_str() {
            "fp16" | "float16" | "half" => "f16",
            "bfloat16" => "bf16",
            "fp32" | "float32" | "float" => "f32",
            // llama.cpp's mixtures, such as Q4_K_M, are mostly of one type.
            mixture if ["_k_s", "_k_m", "_k_l"].iter().any(|size| mixture.ends_with(size)) => &lower[..lower.len() - 2],
            name => name,
        };
        let of_gguf = GGUF_TYPES.iter().find(|row| row.1 == name).and_then(|row| Self::of_gguf_type(row.0));
        let states_its_width = ["int", "uint", "fp", "float", "e4m3", "e5m2"].iter().any(|it| name.starts_with(it));
        let bytes = dtype_bytes(name).filter(|bytes| states_its_width && *bytes < 2.0);
        of_gguf
            .or_else(|| Some(Self { name: name.to_owned(), bytes: bytes?, in_blocks: false }))
            .ok_or_else(|| UnknownPrecision(printable(text, crate::error::QUOTED_CHARS)))
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.name)
    }
}

impl Serialize for Precision {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.name)
    }
}
