//! Interactive flame graphs in SVG, of one profile or of the change between two.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use inferno::flamegraph::{
    self, Options, TextTruncateDirection,
    color::{BackgroundColor, Color, PaletteMap},
};

use super::{
    View, caveats,
    flame::{self, Frame, Kind},
    folded, printable,
    words::{counted, duration, subject},
};
use crate::{
    analysis::{Profile, Wait, add_saturating},
    session::Format,
};

/// Days on end; it keeps the sums of a forged recording in range.
const LONGEST_NS: u64 = 1 << 48;

/// More would each be narrower than a pixel.
const MAX_FRAMES: usize = 20_000;

/// Each name has a shade of its own, so that neighbours stand apart.
fn colour(name: &str, kind: Kind) -> Color {
    let shade = (crc32fast::hash(name.as_bytes()) % 36) as u8;
    let (r, g, b) = match kind {
        Kind::Thread | Kind::OffCpu(Wait::Unknown) => (200, 200, 200),
        Kind::User => (245, 160 + shade, 70),
        Kind::Region => (190 + shade / 2, 160, 235),
        Kind::Kernel => (100 + shade, 195, 120),
        Kind::OffCpu(Wait::Sleep | Wait::Parked) => (160, 200, 245),
        Kind::OffCpu(Wait::Blocked) => (100, 145, 235),
        Kind::OffCpu(Wait::Runqueue) => (110, 215, 230),
    };
    Color { r, g, b }
}

fn options<'a>(title: String, key: &str, profiles: &[&Profile]) -> Options<'a> {
    let caution = match profiles.iter().map(|profile| caveats::all(profile).len() as u64).sum() {
        0 => String::new(),
        warnings => format!(" {}: see the text report.", counted(warnings, "warning")),
    };
    let mut options = Options::default();
    options.title = title;
    options.subtitle = Some(format!("{key}{caution}"));
    options.count_name = "ns".into();
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 252, g: 252, b: 250 }));
    options
}

/// Each stack comes with its counts, as text.
fn draw(
    options: &mut Options<'_>,
    mut stacks: Vec<(String, String)>,
    out: &mut dyn Write,
) -> io::Result<()> {
    if stacks.is_empty() {
        stacks.push(("[no time in any traced call]".into(), "1".into()));
        options.count_name = "placeholder".into();
    }
    // The library sorts whole lines, which parts `f` from `f;g` if there is an `f2`. As a "chart" it
    // takes them in our order, from the last.
    stacks.sort_by(|(a, _), (b, _)| b.split(';').cmp(a.split(';')));
    options.flame_chart = true;
    let lines: Vec<String> =
        stacks.into_iter().map(|(stack, counts)| format!("{stack} {counts}")).collect();
    // Into memory first: the library's errors would hide a closed pipe.
    let mut svg = Vec::new();
    flamegraph::from_lines(options, lines.iter().map(String::as_str), &mut svg)
        .map_err(io::Error::other)?;
    out.write_all(&svg)
}

pub(super) fn write(profile: &Profile, view: &View, out: &mut dyn Write) -> io::Result<()> {
    let busy_root = || {
        let mut root = Frame::of(profile, view);
        let idle_ns = root.remove_idle();
        (root, idle_ns)
    };
    let mut heaviest = busy_root().0.heaviest(MAX_FRAMES);
    let (root, idle_ns) = busy_root();
    // Each frame that is drawn, with its time outside those above it; and which of them are open.
    let (mut stacks, mut open): (Vec<(String, u64)>, Vec<usize>) = Default::default();
    let mut palette = PaletteMap::default();
    palette.insert("", colour("", Kind::Thread));
    root.walk(&mut |path, figures| {
        open.truncate(path.len() - 1);
        if figures.total_ns == 0 || !heaviest.keeps(figures.total_ns) {
            open.last()
                .into_iter()
                .for_each(|at| add_saturating(&mut stacks[*at].1, figures.total_ns));
            return false;
        }
        open.push(stacks.len());
        stacks.push((folded::stack_name(path), figures.own_ns));
        let label = &path[path.len() - 1];
        // A thread often has the name of a function, which then decides the colour.
        if label.1 != Kind::Thread || palette.get(&folded::frame_name(label)).is_none() {
            palette.insert(folded::frame_name(label), colour(&label.0, label.1));
        }
        true
    });
    let mut key = format!(
        "{} Orange: user. Purple: regions. Green: kernel. Blue: off the CPU.",
        flame::caption(profile)
    );
    if idle_ns > 0 {
        key += &format!(" Not shown: {} of waiting for work.", duration(idle_ns));
    }
    if heaviest.omitted > 0 {
        key += &format!(" Left out: {}.", counted(heaviest.omitted as u64, "narrower frame"));
    }
    let mut options = options(printable(&subject(profile)), &key, &[profile]);
    options.palette_map = Some(&mut palette);
    let lines = stacks
        .into_iter()
        .filter(|(_, ns)| *ns > 0)
        .map(|(stack, ns)| (stack, ns.min(LONGEST_NS).to_string()));
    draw(&mut options, lines.collect(), out)
}

pub(crate) fn write_differential(profiles: [&Profile; 2], out: &mut dyn Write) -> io::Result<()> {
    let mut stacks: BTreeMap<String, [u64; 2]> = BTreeMap::new();
    for (side, profile) in profiles.into_iter().enumerate() {
        let root = Frame::of(profile, &View::new(Format::Flamegraph)).without_threads();
        root.walk(&mut |path, figures| {
            if figures.own_ns > 0 {
                stacks.entry(folded::stack_name(path)).or_default()[side] +=
                    figures.own_ns.min(LONGEST_NS);
            }
            true
        });
    }
    let [before, after] = profiles.map(|profile| printable(&profile.origin.target));
    let key = "Widths are those of the second trace. Red: more time of its own than in the first. Blue: less.";
    let has_width = stacks.values().any(|[_, after]| *after > 0);
    let lines = stacks
        .into_iter()
        .filter(|_| has_width)
        .map(|(stack, [before, after])| (stack, format!("{before} {after}")));
    draw(&mut options(format!("{before} → {after}"), key, &profiles), lines.collect(), out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_stays_whole_beside_one_whose_name_starts_alike() {
        let (stacks, mut svg) = ([("f", "5"), ("f2", "9"), ("f;g", "7")], Vec::new());
        let stacks = stacks.map(|(stack, ns)| (stack.into(), ns.into())).into();
        draw(&mut options(String::new(), "", &[]), stacks, &mut svg).unwrap();
        assert!(String::from_utf8(svg).unwrap().contains("<title>f (12 ns"));
    }
}
