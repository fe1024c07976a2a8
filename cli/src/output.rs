//! Results, as aligned text for people or JSON for programs.

use std::io::{self, Write};

use serde::Serialize;

/// Text in aligned columns.
pub struct TextTable {
    rows: Vec<Vec<String>>,
}

impl TextTable {
    pub fn new(header: &[&str]) -> Self {
        Self { rows: vec![header.iter().map(|name| (*name).to_owned()).collect()] }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell)).collect());
    }

    pub fn print(&self) -> io::Result<()> {
        let width = |column: usize| self.rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
        let widths: Vec<usize> = (0..).map_while(width).collect();
        let mut out = io::stdout().lock();
        for row in &self.rows {
            let cells: Vec<String> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            writeln!(out, "{}", cells.join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// Unlike `println!`, does not panic when the reader has gone.
pub fn print_line(line: impl AsRef<str>) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{}", printable(line.as_ref()))
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out)?;
    out.flush()
}

/// Names come from users' files, and must not steer the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|next| if next.is_control() { next.escape_default().to_string() } else { next.into() }).collect()
}
