//! The heap and the stack slots. Contents are shared until written, so snapshots are cheap.

use super::input::{HEAP, PAGE, READ_ONLY, UNMAPPED};
use cranelift_codegen::ir::{Function, StackSlot};
use std::rc::Rc;

/// A slot's address depends on its number and call depth alone, so that it stays put when the
/// optimiser shrinks other slots, and an overrun reaches no neighbour. A slot escapes when its
/// address turns up in the heap, so the base is a number that data does not hit by chance.
const STACK: u64 = 0x3c9d_6b5a_7100_0000;
const DEPTH_SHIFT: u32 = 44;
const SLOT_SHIFT: u32 = 24;

/// The deepest call stack that has addresses.
pub const MAX_DEPTH: usize = 4096;
/// The size of the largest frame that has addresses.
pub const MAX_FRAME: u64 = 1 << (SLOT_SHIFT - 1);

/// Each global symbol is a zeroed page, far from the next.
const SYMBOLS: u64 = 1 << 40;
const SYMBOL_SHIFT: u32 = 24;
const HEAP_PAGES: usize = 2;

/// What a slot holds before it is written: nothing that an optimiser would guess.
pub const UNINITIALISED: u8 = 0xa5;

/// Where `slot` lies in the frame at `depth`.
pub fn slot_address(depth: usize, slot: StackSlot) -> u64 {
    frame_address(depth) + (u64::from(slot.as_u32()) << SLOT_SHIFT)
}

/// Where the symbol with this number lies.
pub fn symbol_address(number: usize) -> u64 {
    SYMBOLS + ((number as u64) << SYMBOL_SHIFT)
}

/// The lowest address of the frame at `depth`. Deeper frames lie above it.
pub fn frame_address(depth: usize) -> u64 {
    STACK + ((depth as u64) << DEPTH_SHIFT)
}

/// Whether the oracle could have given a stack slot this address.
pub fn is_stack_address(address: u64) -> bool {
    (STACK..frame_address(MAX_DEPTH)).contains(&address)
}

/// A page of the heap, a symbol or a slot.
#[derive(Clone, Debug)]
pub struct Object {
    pub base: u64,
    pub bytes: Rc<[u8]>,
    /// Whether code that is not handed its address can reach it.
    pub shared: bool,
}

impl Object {
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.base) < self.bytes.len() as u64
    }
}

pub struct Memory {
    /// The writable page, the read-only page, the symbols, then the slots of each frame.
    objects: Vec<Object>,
    /// For each frame, the position of its first slot in `objects`.
    frames: Vec<usize>,
    /// Heap addresses that were given a slot's address since the last snapshot.
    leaks: Vec<u64>,
}

impl Memory {
    pub fn new(heap: &[u8], symbols: usize) -> Self {
        let pages = heap.chunks(PAGE).zip([HEAP, READ_ONLY]);
        let symbols = (0..symbols).map(|number| (&[0; PAGE][..], symbol_address(number)));
        let objects = pages.chain(symbols).map(|(bytes, base)| Object {
            base,
            bytes: bytes.into(),
            shared: true,
        });
        Self {
            objects: objects.collect(),
            frames: Vec::new(),
            leaks: Vec::new(),
        }
    }

    pub fn push_frame(&mut self, func: &Function) {
        let depth = self.frames.len();
        self.frames.push(self.objects.len());
        let slots = func.sized_stack_slots.iter();
        self.objects.extend(slots.map(|(slot, data)| Object {
            base: slot_address(depth, slot),
            bytes: std::iter::repeat_n(UNINITIALISED, data.size as usize).collect(),
            shared: data.key.is_some(),
        }));
    }

    pub fn pop_frame(&mut self) {
        self.objects.truncate(self.frames.pop().expect("a frame"));
    }

    /// The position of the object that holds `len` bytes from `address`, and their offset in it.
    fn locate(&self, address: u64, len: usize) -> Option<(usize, usize)> {
        let index = if is_stack_address(address) {
            let first = self
                .frames
                .get(((address - STACK) >> DEPTH_SHIFT) as usize)?;
            first + (((address - STACK) % (1 << DEPTH_SHIFT)) >> SLOT_SHIFT) as usize
        } else if address >= SYMBOLS {
            HEAP_PAGES + ((address - SYMBOLS) >> SYMBOL_SHIFT) as usize
        } else {
            usize::from(address >= READ_ONLY)
        };
        let object = self.objects.get(index)?;
        let fits = object.contains(address) && object.contains(address + len as u64 - 1);
        fits.then(|| (index, (address - object.base) as usize))
    }

    /// Reads up to 16 bytes, or faults.
    pub fn read(&self, address: u64, len: usize) -> Option<u128> {
        let Some((index, offset)) = self.locate(address, len) else {
            let straddles = address < READ_ONLY && address + len as u64 > READ_ONLY;
            let low = straddles.then(|| (READ_ONLY - address) as usize)?;
            return Some(self.read(address, low)? | self.read(READ_ONLY, len - low)? << (8 * low));
        };
        let mut bytes = [0; 16];
        bytes[..len].copy_from_slice(&self.objects[index].bytes[offset..][..len]);
        Some(u128::from_le_bytes(bytes))
    }

    /// Writes up to 16 bytes and tells whether they are shared, or faults and writes none.
    pub fn write(&mut self, address: u64, len: usize, bits: u128) -> Option<bool> {
        let (index, offset) = self.locate(address, len)?;
        if (READ_ONLY..UNMAPPED).contains(&address) {
            return None;
        }
        if len >= 8 && is_stack_address(bits as u64) && !is_stack_address(address) {
            self.leaks.push(address);
        }
        let object = &mut self.objects[index];
        Rc::make_mut(&mut object.bytes)[offset..][..len]
            .copy_from_slice(&bits.to_le_bytes()[..len]);
        Some(object.shared)
    }

    /// Lets anybody reach the slot that `pointer` points into, if it points into one.
    pub fn escape(&mut self, pointer: u64) {
        if let Some((index, _)) = self.locate(pointer, 1) {
            self.objects[index].shared = true;
        }
    }

    /// Every object as it is now.
    pub fn snapshot(&mut self) -> Vec<Object> {
        // An address that was overwritten before anybody could look has not escaped.
        while let Some(cell) = self.leaks.pop() {
            self.escape(self.read(cell, 8).expect("it was written") as u64);
        }
        self.objects.clone()
    }
}
