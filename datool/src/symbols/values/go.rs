//! Where a Go function's parameters are at its entry.
//!
//! A caller passes every parameter by Go's convention, but DWARF leaves some out: `_`, a receiver without a
//! name, and the dictionary of a generic function. So each register that DWARF states serves as an anchor.
//! A parameter without one has its dealt place only if the next anchor shows that none was left out before.

use super::{
    abi::{Convention, Dealer},
    locations::Location,
    place::{At, ValuePlace},
    types::{Flat, Typed},
};

/// For each parameter; `None` where that is not certain.
pub(super) fn places<T: Typed>(kinds: &[T], locations: &[Location]) -> Vec<Option<ValuePlace>> {
    let mut places: Vec<Option<ValuePlace>> = vec![None; kinds.len()];
    let mut dealer = Dealer::new(Convention::Go);
    // Those since the last anchor that were dealt registers, with their places.
    let mut unconfirmed: Vec<(usize, ValuePlace)> = Vec::new();
    for (index, (kind, location)) in kinds.iter().zip(locations).enumerate() {
        let flat = Flat::of(*kind);
        if flat.has_unknown_part {
            unconfirmed.clear();
            continue;
        }
        if let Some(stated) = location.place().filter(|place| place.registers().next().is_some()) {
            let free_registers = dealer.free_registers();
            let earlier = std::mem::take(&mut unconfirmed);
            let Some((skipped, place)) = deal_at(&mut dealer, &flat, stated) else { continue };
            places[index] = Some(place);
            // One that needs more registers than are left may have gone to the stack, and one that was
            // left out may have taken as many.
            let is_confirmed =
                |place: &ValuePlace| skipped == 0 && place.registers().count() <= free_registers;
            for (index, place) in earlier.into_iter().filter(|(_, place)| is_confirmed(place)) {
                places[index] = Some(place);
            }
            continue;
        }
        let dealt = dealer.go(&flat);
        match dealt.0[..] {
            // If only a part of it is used, DWARF may give that part's address for the whole.
            [(_, At::Memory(_))] => {
                let stated = location.place().and_then(|place| place.address(0).ok());
                places[index] = Some(dealt).filter(|dealt| stated == dealt.address(0).ok());
            }
            _ if dealt.registers().next().is_some() => unconfirmed.push((index, dealt)),
            // It has only floats.
            _ => places[index] = Some(dealt),
        }
    }
    places
}

/// Deals a parameter the registers that DWARF states, and says how many others that has passed over.
fn deal_at<T: Typed>(
    dealer: &mut Dealer,
    flat: &Flat<T>,
    stated: &ValuePlace,
) -> Option<(usize, ValuePlace)> {
    let mut ahead = dealer.clone();
    for skipped in 0..dealer.free_registers() {
        let mut trial = ahead.clone();
        let place = trial.go(flat);
        // DWARF's pieces leave out the padding between members, so only their registers are compared.
        let dealt = Vec::from_iter(place.registers().map(|(_, register)| register));
        let is_whole = stated.registers().map(|(_, register)| register).eq(dealt.iter().copied());
        let has_padding = flat.leaves.iter().map(|leaf| leaf.kind.bytes).sum::<u64>() != flat.bytes;
        let is_part = || stated.registers().all(|piece| place.registers().any(|own| own == piece));
        if is_whole || (!has_padding && is_part()) {
            *dealer = trial;
            return Some((skipped, place));
        }
        ahead.word();
    }
    None
}
