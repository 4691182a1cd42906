//! Splits a program into words, numbers and punctuation.

use anyhow::{Result, ensure};

pub struct Lexer<'a> {
    source: &'a str,
    rest: &'a str,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a str) -> Self {
        Self {
            source,
            rest: source,
        }
    }

    /// The line that has been reached.
    pub fn line(&self) -> usize {
        let read = &self.source[..self.source.len() - self.rest.len()];
        read.split('\n').count()
    }

    /// The next token, which is empty at the end.
    pub fn peek(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        while let Some(comment) = self.rest.strip_prefix('#') {
            self.rest = comment.split_once('\n').unwrap_or_default().1.trim_start();
        }
        let rest = self.rest;
        let span = |belongs: fn(char) -> bool| rest.find(|c| !belongs(c)).unwrap_or(rest.len());
        let length = match rest.chars().next() {
            None => 0,
            Some('0'..='9') => span(|c| c.is_ascii_digit() || c == '.'),
            Some(first) if first.is_alphabetic() => span(|c| c.is_alphanumeric() || c == '_'),
            Some(_) if rest.starts_with("==") => 2,
            Some(first) => first.len_utf8(),
        };
        &rest[..length]
    }

    pub fn take(&mut self) -> &'a str {
        let token = self.peek();
        self.rest = &self.rest[token.len()..];
        token
    }

    /// Takes the next token if it is `token`.
    pub fn accept(&mut self, token: &str) -> bool {
        self.peek() == token && self.take() == token
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(
            self.accept(token),
            "expected `{token}`, not `{}`",
            self.peek()
        );
        Ok(())
    }
}
