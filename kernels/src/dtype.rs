//! The element types that a buffer can have.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Dtype {
    F32,
    F16,
    Bf16,
    I32,
    Q4_0,
    Q8_0,
    Q4K,
    Q5K,
    Q6K,
}

/// How a dtype is stored. A plain number is a block of one element.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub elements: usize,
    pub bytes: usize,
    /// The f16 scales of a GGUF block, which alone cannot be random bits.
    pub scales: &'static [Scale],
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scale {
    pub offset: usize,
    /// With a scale of `size / divisor`, weights lie around zero and within about `size` of it.
    pub divisor: f32,
}

impl Dtype {
    pub const ALL: [Self; 9] =
        [Self::F32, Self::F16, Self::Bf16, Self::I32, Self::Q4_0, Self::Q8_0, Self::Q4K, Self::Q5K, Self::Q6K];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::I32 => "i32",
            Self::Q4_0 => "q4_0",
            Self::Q8_0 => "q8_0",
            Self::Q4K => "q4_k",
            Self::Q5K => "q5_k",
            Self::Q6K => "q6_k",
        }
    }

    pub fn block(self) -> Block {
        const fn scale(offset: usize, divisor: f32) -> Scale {
            Scale { offset, divisor }
        }
        let (elements, bytes, scales): (_, _, &[Scale]) = match self {
            Self::F32 | Self::I32 => (1, 4, &[]),
            Self::F16 | Self::Bf16 => (1, 2, &[]),
            Self::Q4_0 => (32, 18, const { &[scale(0, 8.0)] }),
            Self::Q8_0 => (32, 34, const { &[scale(0, 128.0)] }),
            Self::Q4K => (256, 144, const { &[scale(0, 63.0 * 15.0), scale(2, 63.0 * 2.0)] }),
            Self::Q5K => (256, 176, const { &[scale(0, 63.0 * 31.0), scale(2, 63.0 * 2.0)] }),
            Self::Q6K => (256, 210, const { &[scale(208, 128.0 * 32.0)] }),
        };
        Block { elements, bytes, scales }
    }

    pub fn is_quantised(self) -> bool {
        self.block().elements > 1
    }

    /// The size of `length` elements, which must be whole blocks.
    pub fn bytes(self, length: usize) -> usize {
        length / self.block().elements * self.block().bytes
    }
}

#[cfg(test)]
mod tests {
    use super::Dtype;

    #[test]
    fn sizes_agree_with_those_that_formulas_see() {
        for dtype in Dtype::ALL {
            assert_eq!(Some(dtype.bytes(512) as f64 / 512.0), kernelfleet_ops::dtype_bytes(dtype.name()));
        }
    }
}
