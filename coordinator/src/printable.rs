/// Text from outside, made fit for a terminal or a header: control characters are escaped, and a long tail is cut.
pub(crate) fn printable(text: &str, max_chars: usize) -> String {
    let escape = |next: char| if next.is_control() { next.escape_default().to_string() } else { next.into() };
    text.chars().take(max_chars).map(escape).collect()
}
