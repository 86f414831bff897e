//! The ways to read one expression. Where a second reading gives another answer, its author may have meant that one.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// A field that is not there stops the expression.
    Literal,
    /// It is empty where the schema says so. All that follow are this, with one difference each.
    BySchema,
    /// An element that would stop a loop over a list is passed over.
    SkippingElements,
    /// Texts are equal whatever their case, and so are a text and its base64.
    LooseText,
    /// A key, a boolean or a number that is not set is empty too.
    UnsetAsEmpty,
    /// `all` is false of a list that a status does not have yet.
    NoEmptyAll,
}

pub struct SecondReading {
    pub reading: Reading,
    /// When it would be the right one.
    pub condition: &'static str,
}

pub const SECOND_READINGS: [SecondReading; 3] = [
    SecondReading { reading: Reading::LooseText, condition: "if case or base64 made no difference" },
    SecondReading {
        reading: Reading::UnsetAsEmpty,
        condition: "if what is not set were empty; say what is meant with has() or .?",
    },
    SecondReading {
        reading: Reading::NoEmptyAll,
        condition: "if `all` needed an element; say what is meant with size() or !exists()",
    },
];
