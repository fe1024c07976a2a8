//! Embeds each folder of `packs/`, and records which compiler built the native kernels.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=packs");
    let mut table = String::from("&[");
    for pack in visible_entries(&Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("packs"))? {
        // A folder without a manifest holds headers, which packs link to.
        if !pack.join("pack.toml").exists() {
            continue;
        }
        table.push_str("&[");
        for file in visible_entries(&pack)? {
            write!(table, "({:?}, include_bytes!({file:?})),", file.file_name().unwrap_or_default())?;
        }
        table.push_str("],");
    }
    fs::write(Path::new(&env::var("OUT_DIR")?).join("packs.rs"), table + "]")?;

    let banner = String::from_utf8(Command::new(env::var("RUSTC")?).arg("--version").output()?.stdout)?;
    let version = banner.split_whitespace().nth(1).unwrap_or("unknown");
    println!("cargo::rustc-env=KERNELFLEET_RUSTC={version}-O{}", env::var("OPT_LEVEL")?);
    Ok(())
}

fn visible_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    paths.sort();
    Ok(paths)
}
