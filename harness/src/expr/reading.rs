//! The ways to read one expression. Where a second reading gives another answer, its owner may have meant that one.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// A field that is not there stops the expression.
    Literal,
    /// It is empty where the schema says so. All that follow are this, with one difference each.
    BySchema,
    /// An element that would stop a loop over a list is passed over.
    SkippingElements,
    /// Texts match despite their case, a typo or base64.
    LooseText,
    /// A text that holds a number is compared as that number.
    TextAsNumber,
    /// A key, a boolean or a number that is not set is empty too.
    UnsetAsEmpty,
    /// `all` is false of a list that a status does not have yet.
    NoEmptyAll,
}

#[derive(Clone, Copy, Debug)]
pub struct SecondReading {
    pub reading: Reading,
    /// When it would be the right one.
    pub condition: &'static str,
    /// False where the two readings differ only on a field that is not set.
    pub is_typo: bool,
}

pub const SECOND_READINGS: [SecondReading; 4] = [
    SecondReading {
        reading: Reading::LooseText,
        condition: "if case, a typo or base64 made no difference",
        is_typo: true,
    },
    SecondReading {
        reading: Reading::TextAsNumber,
        condition: "if text were compared as a number; convert it with int() or quantity(), or remove the quotes",
        is_typo: true,
    },
    SecondReading {
        reading: Reading::UnsetAsEmpty,
        condition: "if what is not set were empty; say what is meant with has() or .?",
        is_typo: false,
    },
    SecondReading {
        reading: Reading::NoEmptyAll,
        condition: "if `all` needed an element; say what is meant with size() or !exists()",
        is_typo: false,
    },
];
