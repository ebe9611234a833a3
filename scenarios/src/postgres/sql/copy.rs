//! The first row of a `COPY FROM STDIN`.

use bytes::Buf;
use squawk_syntax::ast::{self, AstNode};
use squawk_syntax::{SyntaxKind as K, SyntaxNode};

use super::Datum;

const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CopyFormat {
    Text { delimiter: u8 },
    Csv { delimiter: u8, header: bool },
    Binary,
}

impl CopyFormat {
    pub(super) fn of(copy: &SyntaxNode) -> Self {
        let options = copy.children().filter(|part| matches!(part.kind(), K::COPY_OPTION_LIST | K::COPY_LEGACY_OPTION));
        let tokens =
            options.flat_map(|option| option.descendants_with_tokens()).filter_map(|element| element.into_token());
        let words: Vec<String> = tokens
            .filter(|token| token.kind() != K::WHITESPACE)
            .map(|token| {
                token
                    .parent()
                    .and_then(ast::Literal::cast)
                    .and_then(|text| text.string_value())
                    .unwrap_or_else(|| token.text().to_lowercase())
            })
            .collect();
        let after = |option: &str| {
            words.iter().position(|word| word == option).map(|at| words.get(at + 1).map_or("", String::as_str))
        };
        let delimiter = after("delimiter").and_then(|text| text.bytes().next());
        if after("binary").is_some() {
            Self::Binary
        } else if after("csv").is_some() {
            let header = after("header").is_some_and(|value| !matches!(value, "false" | "off" | "0"));
            Self::Csv { delimiter: delimiter.unwrap_or(b','), header }
        } else {
            Self::Text { delimiter: delimiter.unwrap_or(b'\t') }
        }
    }

    pub fn first_row(self, data: &[u8]) -> Option<Vec<Datum>> {
        match self {
            Self::Text { delimiter } => {
                let line = data.split(|&byte| byte == b'\n').next().filter(|line| !line.is_empty())?;
                Some(
                    line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == delimiter).map(text_field).collect(),
                )
            }
            Self::Csv { delimiter, header } => {
                let record = csv::ReaderBuilder::new()
                    .delimiter(delimiter)
                    .has_headers(header)
                    .from_reader(data)
                    .into_byte_records()
                    .next()?
                    .ok()?;
                Some(
                    record
                        .iter()
                        .map(|field| if field.is_empty() { Datum::Null } else { Datum::text(field) })
                        .collect(),
                )
            }
            Self::Binary => binary_row(data),
        }
    }
}

fn text_field(field: &[u8]) -> Datum {
    if field == b"\\N" {
        return Datum::Null;
    }
    let mut text = vec![];
    let mut bytes = field.iter().copied();
    while let Some(byte) = bytes.next() {
        text.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            None => byte,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'\\') => b'\\',
            Some(_) => return Datum::Unknown,
        });
    }
    Datum::text(&text)
}

fn binary_row(data: &[u8]) -> Option<Vec<Datum>> {
    let mut data = data.strip_prefix(BINARY_SIGNATURE)?.get(4..)?;
    let extension = data.try_get_u32().ok()?;
    data.split_off(..extension as usize)?;
    let fields = u16::try_from(data.try_get_i16().ok()?).ok()?;
    (0..fields)
        .map(|_| match usize::try_from(data.try_get_i32().ok()?) {
            Ok(length) => Some(Datum::binary(0, data.split_off(..length)?)),
            Err(_) => Some(Datum::Null),
        })
        .collect()
}
