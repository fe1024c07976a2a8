use std::collections::BTreeMap;

/// Numbers values as they arrive, and later renumbers them in sorted order.
pub(crate) struct Interner<T> {
    numbers: BTreeMap<T, u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { numbers: BTreeMap::new() }
    }
}

impl<T: Ord> Interner<T> {
    pub fn number(&mut self, value: T) -> u32 {
        let next = self.numbers.len() as u32;
        *self.numbers.entry(value).or_insert(next)
    }

    /// The sorted values, and for each number the position of its value.
    pub fn into_sorted(self) -> (Vec<T>, Vec<u32>) {
        let mut positions = vec![0; self.numbers.len()];
        for (position, number) in self.numbers.values().enumerate() {
            positions[*number as usize] = position as u32;
        }
        (self.numbers.into_keys().collect(), positions)
    }
}
