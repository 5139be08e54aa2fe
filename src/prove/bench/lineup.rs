//! Contenders that take turns on one card.

use super::Contender;

pub struct Lineup {
    contenders: Vec<Contender>,
    /// Otherwise each is started again for its turn.
    fit_together: bool,
}

impl Lineup {
    /// None of them may be running yet.
    pub fn new(contenders: Vec<Contender>) -> Self {
        Self { fit_together: fit_together(&contenders).unwrap_or(false), contenders }
    }

    pub fn turn_of(&mut self, index: usize) -> &mut Contender {
        let others = self.contenders.iter_mut().enumerate().filter(|(other, _)| *other != index);
        others.filter(|_| !self.fit_together).for_each(|(_, contender)| contender.stop());
        &mut self.contenders[index]
    }

    /// Pairs of run and contender, there and back, so that a card that warms up favours nobody.
    pub fn interleaved(&self, runs: usize) -> Vec<(usize, usize)> {
        let count = self.contenders.len();
        let order =
            |run: usize| (0..count).map(move |at| (run, if run.is_multiple_of(2) { count - 1 - at } else { at }));
        (0..runs).flat_map(order).collect()
    }
}

fn fit_together(contenders: &[Contender]) -> Option<bool> {
    let fits = contenders.iter().filter_map(Contender::prepared).map(|prepared| prepared.fit.as_ref());
    let fits: Vec<_> = fits.collect::<Option<_>>()?;
    let device: u64 = fits.iter().map(|fit| fit.device_total.peak_bytes).sum();
    let host: u64 = fits.iter().map(|fit| fit.host_total.loaded_bytes).sum();
    let free_device = fits.iter().filter_map(|fit| fit.available.device_bytes).min().unwrap_or(0);
    Some(device <= free_device && host <= fits.first()?.available.host_bytes)
}
