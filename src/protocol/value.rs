//! The arguments of data commands, and their replies.

/// The reply to a [`Command`](crate::Command). Text, bytes and integers convert into one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Value {
    /// There is no such key, field or element.
    Nil,
    /// An integer, which is never rounded.
    Int(i64),
    /// A string, or a status such as `OK`. A number that is read with `GET` comes as its digits.
    Bytes(Vec<u8>),
    /// Several values. A hash comes as its fields and values in turn.
    Array(Vec<Value>),
}

impl Value {
    /// The integer that it is, or that its digits spell.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            Self::Bytes(digits) => str::from_utf8(digits).ok()?.parse().ok(),
            Self::Nil | Self::Array(_) => None,
        }
    }

    /// The string that it is.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }
}

macro_rules! from_bytes {
    ($($source:ty),*) => {$(
        impl From<$source> for Value {
            fn from(bytes: $source) -> Self {
                Self::Bytes(AsRef::<[u8]>::as_ref(&bytes).to_vec())
            }
        }
    )*};
}
from_bytes!(&str, String, &String, &[u8], Vec<u8>, &Vec<u8>);

impl<const N: usize> From<&[u8; N]> for Value {
    fn from(bytes: &[u8; N]) -> Self {
        Self::Bytes(bytes.to_vec())
    }
}

macro_rules! from_integers {
    ($($source:ty),*) => {$(
        impl From<$source> for Value {
            fn from(number: $source) -> Self {
                i64::try_from(number as i128).map_or_else(|_| number.to_string().into(), Self::Int)
            }
        }
    )*};
}
from_integers!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
