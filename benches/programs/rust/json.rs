// needs: serde_json = "1"
#[unsafe(no_mangle)]
extern "C" fn run(text: *const u8, size: usize) -> u64 {
    work(std::str::from_utf8(unsafe { std::slice::from_raw_parts(text, size) }).unwrap())
}

use serde_json::{Value, json};

fn work(text: &str) -> u64 {
    let record = |(n, line): (usize, &str)| json!({"id": n, "share": line.len() as f64 / 7.0, "line": line, "words": line.split(' ').collect::<Vec<_>>()});
    let document = Value::Array(text.lines().enumerate().map(record).collect());
    let written = serde_json::to_string_pretty(&document).unwrap();
    let read: Value = serde_json::from_str(&written).unwrap();
    read.as_array()
        .unwrap()
        .iter()
        .map(|row| row["id"].as_u64().unwrap() * row["words"].as_array().unwrap().len() as u64)
        .sum::<u64>()
        + written.len() as u64
}
