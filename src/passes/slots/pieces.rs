//! Cuts a slot into pieces, and converts between them and the values that accesses use.

use super::survey::SlotAccess;
use crate::edit;
use crate::remark::{Reason, Refusal};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::{I64, I64X2};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use std::collections::BTreeSet;
use std::ops::Range;

/// Bytes of a slot that every access covers wholly or not at all.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    start: u32,
    pub ty: Type,
}

/// Integers of up to eight bytes that fill the spaces between the ascending `cuts`.
pub(super) fn words(cuts: impl Iterator<Item = u32> + Clone) -> impl Iterator<Item = (u32, Type)> {
    cuts.clone().zip(cuts.skip(1)).flat_map(|(mut start, end)| {
        std::iter::from_fn(move || {
            let size = 1 << (end - start).min(8).checked_ilog2()?;
            start += u32::from(size);
            Some((start - u32::from(size), Type::int_with_byte_size(size)?))
        })
    })
}

/// The pieces that `accesses` touch, in ascending order.
pub(super) fn cut(accesses: &[SlotAccess]) -> Result<Vec<Piece>, Refusal> {
    let mut cuts: BTreeSet<u32> = accesses
        .iter()
        .flat_map(|site| [site.start, site.end()])
        .collect();
    // A 16-byte value is taken apart through its halves, unless all accesses agree on it.
    let is_cut = |cuts: &BTreeSet<u32>, site: &SlotAccess| {
        cuts.range(site.start + 1..site.end()).next().is_some()
    };
    let mut wide = std::collections::BTreeMap::new();
    let wide_sites = || accesses.iter().filter(|site| site.access.size() == 16);
    for site in wide_sites() {
        let ty = *wide.entry(site.start).or_insert(site.access.ty);
        if is_cut(&cuts, site) || !edit::can_extract(ty, site.access.ty) {
            cuts.insert(site.start + 8);
        }
    }
    let halved: Vec<_> = wide_sites()
        .filter(|site| is_cut(&cuts, site))
        .map(|site| site.start + 8)
        .collect();
    cuts.extend(halved);

    let mut pieces = std::collections::BTreeMap::new();
    for site in accesses {
        let ty = site.access.ty;
        if !is_cut(&cuts, site) && ty.bytes().is_power_of_two() {
            let known = pieces.entry(site.start).or_insert(ty);
            if !edit::can_extract(*known, ty) || !edit::has_zero(ty) {
                return Err(Reason::Shape.because_of(site.access.inst));
            }
            // Integer accesses to a float are copies, which do not care.
            *known = if known.is_int() { ty } else { *known };
        } else if edit::can_extract(ty, I64) || edit::can_extract(ty, I64X2) {
            for (start, ty) in words(cuts.range(site.start..=site.end()).copied()) {
                pieces.entry(start).or_insert(ty);
            }
        } else {
            return Err(Reason::Shape.because_of(site.access.inst));
        }
    }
    let pieces: Vec<_> = pieces
        .into_iter()
        .map(|(start, ty)| Piece { start, ty })
        .collect();
    Ok(pieces)
}

/// The indices of the pieces that `site` touches.
pub(super) fn covered_by(pieces: &[Piece], site: &SlotAccess) -> Range<usize> {
    let [first, end] =
        [site.start, site.end()].map(|bound| pieces.partition_point(|piece| piece.start < bound));
    first..end
}

/// What the store `site` leaves in each of the pieces that it covers.
pub(super) fn take_apart(at: &mut FuncCursor, site: &SlotAccess, pieces: &[Piece]) -> Vec<Value> {
    let whole = edit::narrow(at, &site.access);
    let halves = match site.access.ty {
        _ if pieces.len() == 1 || site.access.size() < 16 => vec![whole],
        ty if ty.is_int() => <[Value; 2]>::from(at.ins().isplit(whole)).to_vec(),
        _ => {
            let lanes = edit::from_bits(at, whole, 0, I64X2);
            vec![
                at.ins().extractlane(lanes, 0),
                at.ins().extractlane(lanes, 1),
            ]
        }
    };
    let part = |piece: &Piece| {
        let offset = piece.start - site.start;
        edit::from_bits(at, halves[offset as usize / 8], offset % 8, piece.ty)
    };
    pieces.iter().map(part).collect()
}

/// What the load `site` yields, if the pieces that it covers hold `parts`.
pub(super) fn put_together(
    at: &mut FuncCursor,
    site: &SlotAccess,
    pieces: &[Piece],
    parts: &[Value],
) -> Value {
    if let [whole] = *parts {
        return edit::widen(at, &site.access, whole, 0);
    }
    let word = Type::int_with_byte_size(site.access.size().min(8) as u16).expect("a power of two");
    let mut halves = [None, None];
    for (piece, &part) in pieces.iter().zip(parts) {
        let offset = piece.start - site.start;
        let mut bits = edit::to_bits(at, part);
        if piece.ty.bits() < word.bits() {
            let (wide, shift) = (
                at.ins().uextend(word, bits),
                edit::integer(at, I64, i64::from(offset % 8) * 8),
            );
            bits = at.ins().ishl(wide, shift);
        }
        let half = &mut halves[offset as usize / 8];
        *half = Some(half.map_or(bits, |rest| at.ins().bor(rest, bits)));
    }
    let whole = match halves {
        [Some(low), Some(high)] if site.access.ty.is_int() => at.ins().iconcat(low, high),
        [Some(low), Some(high)] => {
            let lanes = at.ins().splat(I64X2, low);
            at.ins().insertlane(lanes, high, 1)
        }
        [only, _] => only.expect("the load covers a piece"),
    };
    edit::widen(at, &site.access, whole, 0)
}
