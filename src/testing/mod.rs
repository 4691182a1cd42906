//! Tools that judge the optimiser: an oracle, a program generator, runners and filetests.

pub mod bench;
pub mod check;
pub mod compile;
pub mod dice;
pub mod edits;
pub mod explore;
pub mod files;
pub mod filetest;
pub mod fuzz;
pub mod generator;
pub mod native;
pub mod oracle;
pub mod pages;
pub mod program;
pub mod run_lines;
pub mod script;
pub mod shapes;
pub mod shrink;
pub mod target;
