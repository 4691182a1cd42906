//! Finding `.clif` files, and writing files whole or not at all.

use anyhow::{Context, Result, ensure};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};
use walkdir::WalkDir;

/// Each of `paths` that is not a folder, and the `.clif` files below each that is, sorted by name.
pub fn find_clif(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let before = files.len();
        for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
            let file = entry?.into_path();
            if file.extension().is_some_and(|ext| ext == "clif") && file.is_file() {
                files.push(file);
            }
        }
        ensure!(files.len() > before, "{}: no .clif files", path.display());
    }
    Ok(files)
}

/// Replaces the file at `path` in one step, so that a failure leaves the old one as it was.
pub fn write_whole(path: &Path, contents: &[u8]) -> Result<()> {
    replace(path, contents).with_context(|| format!("cannot write {}", path.display()))
}

fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let old = fs::metadata(path).ok();
    let path = match &old {
        // Renaming over `/dev/null` or a named pipe would destroy it.
        Some(old) if !old.is_file() => return fs::write(path, contents),
        Some(old) if old.permissions().readonly() => {
            return Err(io::Error::other("the file is read-only"));
        }
        Some(_) => {
            // Renaming asks only the folder's permission, so ask the file's too.
            fs::OpenOptions::new().write(true).open(path)?;
            fs::canonicalize(path)?
        }
        None => std::path::absolute(path)?,
    };
    let folder = path.parent().unwrap_or(&path);
    let mut new = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
    new.write_all(contents)?;
    if let Some(old) = old {
        new.as_file().set_permissions(old.permissions())?;
    }
    new.persist(&path)?;
    Ok(())
}
