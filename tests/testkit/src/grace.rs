//! Spares tests the grace with which a new server begins.

pub(crate) const DEFAULT_PREFIX: &str = "lock:";

/// The command that writes, in `slot`, the record of a grace that ended long ago.
pub(crate) fn skip(prefix: &str, slot: u16) -> [String; 3] {
    let slot_of = |tag: &u32| crc16::State::<crc16::XMODEM>::calculate(tag.to_string().as_bytes());
    let tag = (0..).find(|tag| slot_of(tag) % 16_384 == slot).expect("every slot has a number");
    ["SET".into(), format!("{prefix}~redlatch:{{{tag}}}grace"), "rl3:0:0:".into()]
}
