//! Hints, as anyone might type them.

use farside_core::hints::Hints;
use farside_core::window::Flavor;

use crate::input::Input;

#[rustfmt::skip]
const WORDS: &[&str] = &[
    ",", ",", " ", "\t", "-", "+", "true", "false", "none", "rar", "raw", "war", "waw", "same_op",
    "_no_op", "any_op", "sum", "cswap", "compare_and_swap", "no_op", "MinLoc", "unlimited", "mpi",
    "system", ":alloc_mem", ":win_allocate", "_shared", "\u{a0}", "\u{df}",
];

/// A refused value changes nothing, case and spaces make no difference, and what is printed reads back.
pub fn fuzz(data: &[u8]) {
    let (input, mut hints) = (&mut Input(data), Hints::new(Flavor::Create));
    let keys: Vec<_> = hints.iter().map(|(key, _)| key).collect();
    while !input.is_spent() {
        let key = if input.once_in(8) { input.text(&keys, 3) } else { input.pick(&keys).into() };
        let limit = input.pick(&[3, 3, 12]);
        let value = input.text(WORDS, limit);
        let [key, value] = [&key, &value].map(|text| String::from_utf8_lossy(text));

        let (before, mut shouted) = (hints.clone(), hints.clone());
        let set = if input.once_in(4) { Hints::change } else { Hints::set };
        if let Err(error) = set(&mut hints, &key, &value) {
            assert!(error.to_string().contains(error.key) && hints == before, "{key}={value}");
        }
        let [key, value] = [key, value].map(|text| format!(" {} ", text.to_ascii_uppercase()));
        let _ = set(&mut shouted, &key, &value.replace(',', " , "));
        assert_eq!(shouted, hints, "{key}={value}");
    }
    let mut copy = Hints::new(Flavor::Allocate);
    hints.iter().for_each(|(key, value)| copy.set(key, &value.to_string()).expect("it reads back"));
    assert_eq!(copy, hints);
}
