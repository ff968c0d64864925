//! Enum fields, which prost keeps as numbers, as words in JSON.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A field of the enum `E`: single, optional or repeated.
pub trait EnumField<E> {
    type Words;
    fn to_words(&self) -> Self::Words;
    fn from_words(words: Self::Words) -> Self;
}

impl<E: TryFrom<i32> + Into<i32> + Default> EnumField<E> for i32 {
    type Words = E;

    fn to_words(&self) -> E {
        E::try_from(*self).unwrap_or_default()
    }

    fn from_words(word: E) -> Self {
        word.into()
    }
}

impl<E, T: EnumField<E>> EnumField<E> for Option<T> {
    type Words = Option<T::Words>;

    fn to_words(&self) -> Self::Words {
        self.as_ref().map(T::to_words)
    }

    fn from_words(words: Self::Words) -> Self {
        words.map(T::from_words)
    }
}

impl<E, T: EnumField<E>> EnumField<E> for Vec<T> {
    type Words = Vec<T::Words>;

    fn to_words(&self) -> Self::Words {
        self.iter().map(T::to_words).collect()
    }

    fn from_words(words: Self::Words) -> Self {
        words.into_iter().map(T::from_words).collect()
    }
}

pub fn write<E, F: EnumField<E, Words: Serialize>, S: Serializer>(field: &F, serializer: S) -> Result<S::Ok, S::Error> {
    field.to_words().serialize(serializer)
}

pub fn read<'de, E, F: EnumField<E, Words: Deserialize<'de>>, D: Deserializer<'de>>(from: D) -> Result<F, D::Error> {
    F::Words::deserialize(from).map(F::from_words)
}
