//! The names of keys and channels. They are a stored format: see `docs/protocol.md`.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::limits::{self, check_count};

/// What follows the prefix in every name that is not a user's lock.
const RESERVED: &[u8] = b"~redlatch:";
const SEGMENT: &[u8] = b"~redlatch:segment{";

pub(crate) const SLOTS: usize = 16_384;

/// How the name of the set of a lock's readers, or of a semaphore's permits, ends.
pub(crate) const SHARES: &str = ":readers";
pub(crate) const DETAILS: &str = ":details";
pub(crate) const RECORD: &str = ":done";

/// The same for the only helper of an array's record.
pub(crate) const REMOVALS: &str = ":removals";

/// How the name of the set that orders an array's workers ends. Only a roster has one.
pub(crate) const WORKERS: &str = ":workers";

/// How the names of all the keys that a lock can have beside its own end.
pub(crate) const HELPERS: [&str; 7] =
    [SHARES, DETAILS, RECORD, ":queue", ":waiters", ":permit-queue", ":permit-waiters"];

/// The full name of a lock's key on the server. Ordered by its bytes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(Arc<[u8]>);

impl Key {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The cluster's hash slot for this key.
    pub(crate) fn slot(&self) -> u16 {
        slot_of(&self.0)
    }

    /// Checks that a guard of this lock may run commands on `key`.
    pub(crate) fn check_data_key(&self, key: &[u8], is_sharded: bool) -> Result<()> {
        if key == self.bytes() {
            return Err(Error::invalid("that key is the lock itself"));
        } else if is_reserved(key) {
            return Err(Error::invalid("keys with `~redlatch:` in them are reserved"));
        } else if !is_sharded || slot_of(key) == self.slot() {
            return Ok(());
        }
        let number = TAGS[usize::from(self.slot())].to_string();
        let own = hash_tag(&self.0).or(Some(self.bytes()).filter(|all| !all.contains(&b'}')));
        let spelled = [b"{", own.unwrap_or(number.as_bytes()), b"}", key].concat();
        let (key, spelled) = (Self(key.into()), Self(spelled.into()));
        let cure = Hint::plain(format_args!("give both one hash tag, or name the key {spelled}"));
        Err(Error::invalid(format_args!("{key} is not in the lock's hash slot")).with_hint(cure))
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0);
    }
}

/// Quoted and escaped. The alternate form is the bare text, for a field of a structured log.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match str::from_utf8(&self.0) {
            _ if f.alternate() => f.write_str(&String::from_utf8_lossy(&self.0)),
            Ok(text) => write!(f, "{text:?}"),
            Err(_) => write!(f, "\"{}\"", self.0.escape_ascii()),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

/// Every name under one prefix.
#[derive(Clone, Debug)]
pub(crate) struct Namespace {
    prefix: Arc<[u8]>,
}

impl Namespace {
    pub(crate) fn new(prefix: &[u8]) -> Self {
        Self { prefix: prefix.into() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_count("the prefix's length in bytes", self.prefix.len(), limits::PREFIX_BYTES)?;
        // An open or empty tag would keep helper keys out of their lock's slot.
        if self.prefix.contains(&b'{') && hash_tag(&self.prefix).is_none() {
            return Err(Error::invalid(
                "a `{` in the prefix must open a whole hash tag, as in `{app}:`",
            ));
        }
        Ok(())
    }

    pub(crate) fn prefix(&self) -> &[u8] {
        &self.prefix
    }

    /// Whether the prefix puts every key in one slot.
    pub(crate) fn has_hash_tag(&self) -> bool {
        hash_tag(&self.prefix).is_some()
    }

    /// The key of a user's lock.
    pub(crate) fn lock(&self, name: &[u8]) -> Result<Key> {
        check_name(name)?;
        if name.starts_with(RESERVED) {
            return Err(Error::invalid("names that start with `~redlatch:` are reserved"));
        }
        Ok(self.key(&[name]))
    }

    /// The key of a lock or of a segment, by the name that a listing shows.
    pub(crate) fn listed(&self, name: &[u8]) -> Result<Key> {
        match name.strip_prefix(SEGMENT) {
            Some(rest) if rest.len() <= limits::NAME_BYTES.end() + "workers}".len() => {
                Ok(self.key(&[name]))
            }
            _ => self.lock(name),
        }
    }

    /// The lock or segment that has this key, if there is one under this prefix.
    pub(crate) fn recognise(&self, key: &[u8]) -> Option<Key> {
        self.listed(key.strip_prefix(&*self.prefix)?).ok()
    }

    pub(crate) fn name<'a>(&self, key: &'a Key) -> &'a [u8] {
        key.0.strip_prefix(&*self.prefix).unwrap_or(&key.0)
    }

    /// The record of a segmented array.
    pub(crate) fn array(&self, name: &[u8]) -> Result<Key> {
        check_name(name)?;
        Ok(self.key(&[RESERVED, b"array:", name]))
    }

    /// The index is the hash tag, so segments spread over shards whatever braces `array` has.
    pub(crate) fn segment(&self, array: &[u8], index: u32) -> Key {
        self.key(&[SEGMENT, itoa::Buffer::new().format(index).as_bytes(), b"}", array])
    }

    /// The semaphore of which each of an array's workers holds a permit. Its name is like a
    /// segment's, so it is listed beside them.
    pub(crate) fn roster(&self, array: &[u8]) -> Key {
        self.key(&[SEGMENT, b"workers}", array])
    }

    /// Appends the start of the names of a lock's helper keys, which are all in its slot.
    pub(crate) fn write_stem(&self, key: &Key, out: &mut Vec<u8>) {
        self.write_tagged(key.slot(), &[b":", self.name(key)], out);
    }

    /// One of a lock's [`HELPERS`].
    pub(crate) fn helper(&self, key: &Key, ending: &str) -> Vec<u8> {
        self.tagged(key.slot(), &[b":", self.name(key), ending.as_bytes()])
    }

    /// The fence counter of a slot. A server without shards uses that of slot 0 for all.
    pub(crate) fn counter(&self, slot: u16) -> Vec<u8> {
        self.tagged(slot, &[b"fence"])
    }

    /// The record of the grace of the primary that has a slot.
    pub(crate) fn grace_record(&self, slot: u16) -> Vec<u8> {
        self.tagged(slot, &[b"grace"])
    }

    /// A key in a slot that never exists.
    pub(crate) fn absent(&self, slot: u16) -> Vec<u8> {
        self.tagged(slot, &[])
    }

    /// The channel on which one client hears of the locks in a slot.
    pub(crate) fn channel(&self, slot: u16, client_id: &str) -> Vec<u8> {
        self.tagged(slot, &[b"to:", client_id.as_bytes()])
    }

    fn key(&self, parts: &[&[u8]]) -> Key {
        let mut key = SmallVec::<[u8; 128]>::from_slice(&self.prefix);
        parts.iter().for_each(|part| key.extend_from_slice(part));
        Key(key.as_slice().into())
    }

    fn tagged(&self, slot: u16, rest: &[&[u8]]) -> Vec<u8> {
        let mut name = Vec::with_capacity(64);
        self.write_tagged(slot, rest, &mut name);
        name
    }

    fn write_tagged(&self, slot: u16, rest: &[&[u8]], out: &mut Vec<u8>) {
        out.extend_from_slice(&self.prefix);
        out.extend_from_slice(RESERVED);
        out.push(b'{');
        out.extend_from_slice(itoa::Buffer::new().format(TAGS[usize::from(slot)]).as_bytes());
        out.push(b'}');
        rest.iter().for_each(|part| out.extend_from_slice(part));
    }
}

/// Whether a name is that of a fence counter or a record under a longer prefix.
pub(crate) fn is_nested_helper(name: &[u8]) -> bool {
    let starts = name.windows(RESERVED.len()).enumerate().filter(|(_, part)| *part == RESERVED);
    let mut rests = starts.map(|(start, _)| &name[start + RESERVED.len()..]);
    rests.any(|rest| rest.starts_with(b"{") || rest.starts_with(b"array:"))
}

/// Whether a key is one of redlatch's own, under any prefix.
pub(crate) fn is_reserved(key: &[u8]) -> bool {
    key.windows(RESERVED.len()).any(|part| part == RESERVED)
}

fn check_name(name: &[u8]) -> Result<()> {
    check_count("a name's length in bytes", name.len(), limits::NAME_BYTES)
}

/// For each slot, the smallest number whose decimal digits hash to it.
static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    const LARGEST_TAG: u32 = 109_757;
    let mut tags = vec![0; SLOTS];
    for tag in (0..=LARGEST_TAG).rev() {
        tags[usize::from(slot_of(itoa::Buffer::new().format(tag).as_bytes()))] = tag;
    }
    tags
});

pub(crate) fn slot_of(key: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag(key).unwrap_or(key)) % SLOTS as u16
}

fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
    let tag = &rest[..rest.iter().position(|&byte| byte == b'}')?];
    (!tag.is_empty()).then_some(tag)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn stem(names: &Namespace, key: &Key) -> Vec<u8> {
        let mut stem = Vec::new();
        names.write_stem(key, &mut stem);
        stem
    }

    #[test]
    fn names_are_those_of_format_1() {
        let names = Namespace::new(b"lock:");
        let order = names.lock(b"order:42").unwrap();
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();

        assert_eq!(text(order.bytes()), "lock:order:42");
        assert_eq!(text(&stem(&names, &order)), "lock:~redlatch:{2245}:order:42");
        assert_eq!(text(&names.counter(0)), "lock:~redlatch:{3560}fence");
        assert_eq!(text(&names.channel(0, "ab")), "lock:~redlatch:{3560}to:ab");
        assert_eq!(text(names.array(b"stock").unwrap().bytes()), "lock:~redlatch:array:stock");
        assert_eq!(text(names.segment(b"stock", 7).bytes()), "lock:~redlatch:segment{7}stock");
    }

    #[test]
    fn slots_are_those_of_the_cluster_specification() {
        assert_eq!(slot_of(b"123456789"), 0x31C3);
        assert_eq!(slot_of(b"foo{bar}{zap}"), slot_of(b"bar"));
        assert_eq!(slot_of(b"foo{{bar}}zap"), slot_of(b"{bar"));
        assert_ne!(slot_of(b"foo{}{bar}"), slot_of(b"bar"));
    }

    #[test]
    fn every_slot_has_a_tag() {
        for (slot, tag) in TAGS.iter().enumerate() {
            assert_eq!(usize::from(slot_of(tag.to_string().as_bytes())), slot);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded::seeded(2000))]

        #[test]
        fn helpers_share_their_locks_slot_and_nothing_else(
            prefix in "[a{}:]{0,5}",
            one in "([a{}:]|:queue|:permit-){1,6}",
            other in "([a{}:]|:queue|:permit-){1,6}",
        ) {
            let names = Namespace::new(prefix.as_bytes());
            if names.check().is_err() || one == other {
                return Ok(());
            }
            let helpers = |name: &str| {
                let key = names.lock(name.as_bytes()).unwrap();
                let stem = stem(&names, &key);
                (key, HELPERS.map(|end| [&stem, end.as_bytes()].concat()))
            };
            let ((key, mine), (_, theirs)) = (helpers(&one), helpers(&other));
            for helper in mine {
                prop_assert_eq!(slot_of(&helper), key.slot());
                prop_assert!(!theirs.contains(&helper));
                prop_assert!(names.recognise(&helper).is_none());
            }
        }
    }
}
