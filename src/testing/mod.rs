//! Tools that judge the optimiser: an oracle, a program generator, runners and filetests.
