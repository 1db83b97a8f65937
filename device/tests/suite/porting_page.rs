//! The tables of docs/firmware-porting.md say what the code does.

use std::fmt::Debug;

use farside_core::Element;
use farside_core::observe::Event;
use farside_device::map::Map;
use farside_device::registers::{
    self, Command, Control, Fault, Field, Registers, Status, WindowState,
};

/// A link to the page, so that the packaged crate has it too.
const PAGE: &str = include_str!("porting_page.txt");

/// The first `N` cells in each row of the first table after `heading`.
fn table<const N: usize>(heading: &str) -> Vec<[String; N]> {
    let lines = PAGE.lines().skip_while(|line| line.trim_start_matches(['#', ' ']) != heading);
    let rows =
        lines.skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    let cells = |row: &str| {
        let mut cells = row.split('|').skip(1).map(|cell| cell.trim().trim_matches('`').into());
        std::array::from_fn(|_| cells.next().unwrap_or_default())
    };
    rows.skip(2).map(cells).collect()
}

#[test]
fn every_field_is_where_the_page_says() {
    for (heading, fields) in [
        ("Registers", Registers::FIELDS),
        ("A ring pair's control block", Control::FIELDS),
        ("A window's state", WindowState::FIELDS),
    ] {
        let row = |&Field { name, offset, words, writer }: &Field| {
            [format!("{offset:#05x}"), name.into(), words.to_string(), writer.into()]
        };
        assert_eq!(table(heading), Vec::from_iter(fields.iter().map(row)), "{heading}");
    }
    let (magic, version) = (registers::MAGIC, registers::VERSION);
    assert!(
        PAGE.contains(&format!("`{magic:#x}`")) && PAGE.contains(&format!("layout: {version} "))
    );
    assert!(PAGE.contains(&format!("records: {} ", farside_core::wire::VERSION)));
}

#[test]
fn every_code_is_what_the_page_says() {
    fn rows<T: Debug + Copy>(all: &[T], code: fn(T) -> u32) -> Vec<[String; 2]> {
        all.iter().map(|&each| [code(each).to_string(), format!("{each:?}")]).collect()
    }
    assert_eq!(table("Commands"), rows(Command::ALL, |command| command as u32));
    assert_eq!(table("Statuses"), rows(Status::ALL, |status| status as u32));
    assert_eq!(table("Faults"), rows(Fault::ALL, |fault| fault as u32));

    let page = PAGE.split_whitespace().collect::<Vec<_>>().join(" ");
    let list = |names: Vec<&str>| {
        names
            .iter()
            .enumerate()
            .map(|(code, name)| format!("{code} `{name}`"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    for list in [
        list(Element::ALL.iter().map(|element| element.name()).collect()),
        list(farside_core::Op::ALL.iter().map(|op| op.name()).collect()),
        list(Event::ALL.iter().map(|event| event.name()).collect()),
        list(codes::<farside_core::wire::Verb>().iter().map(String::as_str).collect()),
        list(codes::<farside_core::transfer::Kind>().iter().map(String::as_str).collect()),
        list(codes::<farside_core::wire::Answer>().iter().map(String::as_str).collect()),
        list(codes::<farside_core::wire::Reason>().iter().map(String::as_str).collect()),
    ] {
        assert!(page.contains(&format!("{list}.")), "the page lacks: {list}.");
    }
}

/// The names of the values that one byte on the wire can have.
fn codes<T: zerocopy::TryFromBytes + Debug>() -> Vec<String> {
    (0..=255)
        .map_while(|code| T::try_read_from_bytes(&[code]).ok())
        .map(|each| format!("{each:?}"))
        .collect()
}

#[test]
fn the_addresses_are_what_the_page_says() {
    let map = Map { rings: 8, ring_bytes: 65536, record_bytes: 8192, windows: 32 };
    let state = map.state(farside_core::window::Handle(3 << 20 | 1));
    let starts = [0, map.control(1), map.requests(1), map.replies(1), state, map.window_memory()];
    let examples: Vec<_> = table("The memory").into_iter().map(|[_, _, example]| example).collect();
    assert_eq!(examples, starts.map(|start| format!("{start:#x}")));
}
