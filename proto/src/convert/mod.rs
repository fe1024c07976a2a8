//! Between messages and kernelfleet's own types. Going out always works; coming in checks what protobuf cannot.

mod catalog;
mod sample;
mod work;

/// A message that decodes, but does not mean anything.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidMessage(String);

fn required<T>(field: Option<T>, name: &str) -> Result<T, InvalidMessage> {
    field.ok_or_else(|| InvalidMessage(format!("`{name}` is missing")))
}

fn try_all<A, B: TryFrom<A>>(items: Vec<A>) -> Result<Vec<B>, B::Error> {
    items.into_iter().map(B::try_from).collect()
}
