//! Tools that judge the optimiser: an oracle, a program generator, runners and filetests.

pub mod bench;
pub mod compile;
pub mod dice;
pub mod files;
pub mod filetest;
pub mod native;
pub mod oracle;
pub mod run_lines;
pub mod target;
