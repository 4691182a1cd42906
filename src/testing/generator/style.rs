//! What the flags of one program claim, as if one front end had emitted it.

use super::layout::{Area, Param, SYMBOLS};
use crate::compat::release;
use crate::testing::dice::Dice;
use crate::testing::oracle::PAGE;
use crate::{DataObject, ParamPromise, Promises, Regions, Symbol};

#[derive(Clone, Copy, PartialEq)]
pub enum Tagging {
    /// No access has a region.
    None,
    /// The cells and both arrays are one region.
    Coarse,
    /// Each area is a region.
    Fine,
}

pub struct Style {
    pub tagging: Tagging,
    /// Whether some accesses leave their region out.
    pub forgetful: bool,
    /// Whether accesses to the arrays may trap, so that the pointers may be bad.
    pub arrays_trap: bool,
    pub context_traps: bool,
    /// Whether the arrays may overlap the header, after which any address can come up.
    pub wild: bool,
    pub aligned: bool,
    /// Whether the header's fields are `readonly`.
    pub frozen: bool,
    /// Whether some accesses are big-endian.
    pub swaps_bytes: bool,
    /// Whether some addresses pass through a guard that always lets them by.
    pub disguises: bool,
    /// Whether another thread raises the signal.
    pub polls: bool,
    /// Whether registers run short.
    pub crowded: bool,
    /// Whether loads from the exclusive array say `readonly` although the function writes it, as
    /// Wasmtime's do for the headers of objects.
    pub initialises_readonly: bool,
    /// Whether some accesses have the `volatile` flag.
    pub says_volatile: bool,
    /// Whether symbols are declared to be objects. If not, they may name the same bytes.
    pub declares_objects: bool,
}

impl Style {
    pub fn draw(dice: &mut Dice) -> Self {
        let tagging =
            dice.weighted(&[(5, Tagging::None), (2, Tagging::Coarse), (3, Tagging::Fine)]);
        let polls = dice.chance(8);
        // A stray load of the signal would count as a poll without being one.
        let wild = tagging == Tagging::None && !polls && dice.chance(27);
        let arrays_trap = wild || dice.chance(55);
        let forgetful = dice.chance(15);
        Self {
            tagging,
            forgetful,
            arrays_trap,
            context_traps: wild || dice.chance(if arrays_trap { 55 } else { 10 }),
            wild,
            aligned: !wild && dice.chance(30),
            frozen: !wild && dice.chance(20),
            swaps_bytes: dice.chance(12),
            disguises: dice.chance(4),
            polls,
            crowded: dice.chance(14),
            initialises_readonly: !wild
                && !forgetful
                && dice.chance(15)
                && !release::READONLY_STARTS_AT_THE_LOAD,
            says_volatile: release::testing::HAS_VOLATILE && dice.chance(15),
            declares_objects: dice.chance(50),
        }
    }

    pub fn region(&self, area: Area) -> Option<u32> {
        match (self.tagging, area) {
            (Tagging::None, _) => None,
            (Tagging::Coarse, Area::First | Area::Second) => Some(Area::Cells as u32),
            _ => Some(area as u32),
        }
    }

    pub fn objects(&self) -> Vec<(Symbol, DataObject)> {
        let declare = |name: &str| (Symbol::Testcase(name.into()), DataObject::new(PAGE as u64));
        let declared = SYMBOLS.into_iter().filter(|_| self.declares_objects);
        declared.map(declare).collect()
    }

    pub fn promises(&self, dice: &mut Dice) -> Promises {
        let mut promises = Promises::default();
        if !dice.chance(if self.crowded { 80 } else { 30 }) {
            return promises;
        }
        promises.traps_are_fatal = dice.chance(35);
        let only = |area| Regions::Only(self.region(area).into_iter().collect());
        match dice.index(6) {
            kind if !self.polls && (kind == 0 || self.crowded) => promises.unshared = Regions::All,
            1 | 2 if self.tagging != Tagging::None => promises.unshared = only(Area::Cells),
            3 | 4 if self.tagging == Tagging::Fine && !self.forgetful => {
                promises.volatile = only(dice.pick(&[Area::First, Area::Second]));
            }
            _ => {}
        }
        if dice.chance(60) {
            promises.params = vec![ParamPromise::default(); Param::Exclusive as usize + 1];
            promises.params[Param::Context as usize].dereferenceable =
                dice.pick(&[0, 64, 140, 512]);
            promises.params[Param::Exclusive as usize] = ParamPromise {
                no_alias: !self.wild && dice.chance(80),
                dereferenceable: dice.pick(&[0, 12, 64]),
            };
        }
        promises
    }
}
