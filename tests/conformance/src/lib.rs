//! Programs that the safe API must not compile. The run-time suite is in `suite/`.
//!
//! Stable rustdoc does not check error codes, and the compiler's wording changes. So each program
//! has a twin that must compile, and differs from it only by the mistake.

mod manual;

macro_rules! refused {
    ($($name:ident { right: $right:literal, wrong: $wrong:literal })*) => {$(
        #[cfg(doctest)]
        #[doc = refused!(@ "no_run", $right)]
        #[doc = refused!(@ "compile_fail", $wrong)]
        mod $name {}
    )*};
    (@ $mode:literal, $body:literal) => {
        concat!(
            "```", $mode, "\n",
            "let job = farside::Job::join()?;\n",
            "let mut window = job.allocate::<u8>(1)?;\n",
            "let mut data = [0u8];\n",
            "let team = farside::global::Team::new(&job)?;\n",
            "let segment = team.allocate::<u8>(1)?;\n",
            $body, "\n",
            "Ok::<(), farside::Error>(())\n",
            "```",
        )
    };
}

refused! {
    an_operation_outside_an_epoch {
        right: "window.fence(|epoch| epoch.put(&data, 0, 0))?;",
        wrong: "window.fence(|epoch| window.put(&data, 0, 0))?;"
    }
    an_epoch_that_escapes_its_closure {
        right: "let mut kept = None; window.fence(|epoch| Ok(kept = Some(epoch.own().len())))?;",
        wrong: "let mut kept = None; window.fence(|epoch| Ok(kept = Some(epoch)))?;"
    }
    reading_a_result_before_it_has_arrived {
        right: "window.fence(|epoch| { let get = epoch.rget(&mut data, 0, 0)?; Ok(get.wait()?[0]) })?;",
        wrong: "window.fence(|epoch| { let get = epoch.rget(&mut data, 0, 0)?; Ok(data[0]) })?;"
    }
    a_request_into_a_local_of_the_closure {
        right: "window.fence(|epoch| { let mut local = [0]; epoch.get(&mut local, 0, 0).map(drop) })?;",
        wrong: "window.fence(|epoch| { let mut local = [0]; epoch.rget(&mut local, 0, 0).map(drop) })?;"
    }
    holding_the_local_slice_across_an_epoch {
        right: "let local = window.local()?; drop(local); window.fence(|_| Ok(()))?;",
        wrong: "let local = window.local()?; window.fence(|_| Ok(()))?; drop(local);"
    }
    holding_a_view_beside_the_local_slice {
        right: "let view = window.view(); view.store(0, 1); window.local()?;",
        wrong: "let view = window.view(); window.local()?; view.store(0, 1);"
    }
    using_exposed_memory_inside_its_scope {
        right: "job.expose(&mut data, |window| Ok(window.local()?[0]))?;",
        wrong: "job.expose(&mut data, |window| Ok(data[0]))?;"
    }
    a_window_that_outlives_its_job {
        right: "drop(segment); drop(team); drop(window); drop(job);",
        wrong: "drop(segment); drop(team); drop(job); drop(window);"
    }
    a_window_that_outlives_its_scope {
        right: "job.expose(&mut data, |exposed| Ok(std::mem::swap(&mut exposed.len(), &mut window.len())))?;",
        wrong: "job.expose(&mut data, |exposed| Ok(std::mem::swap(exposed, &mut window)))?;"
    }
    a_segment_that_outlives_its_team {
        right: "drop(segment); drop(team);",
        wrong: "drop(team); drop(segment);"
    }
    a_view_that_outlives_its_segment {
        right: "let view = segment.view(); view.load(0); drop(segment);",
        wrong: "let view = segment.view(); drop(segment); view.load(0);"
    }
    reading_a_batchs_result_before_it_has_arrived {
        right: "team.batch(|batch| { let get = batch.get(&mut data, segment.own())?; Ok(get.wait()?[0]) })?;",
        wrong: "team.batch(|batch| { let get = batch.get(&mut data, segment.own())?; Ok(data[0]) })?;"
    }
    a_batchs_get_into_a_local_of_the_closure {
        right: "team.batch(|batch| { let mut local = [0]; team.get(&mut local, segment.own()) })?;",
        wrong: "team.batch(|batch| { let mut local = [0]; batch.get(&mut local, segment.own()).map(drop) })?;"
    }
    a_batch_in_another_thread {
        right: "team.batch(|batch| std::thread::scope(|s| s.spawn(|| team.flush()).join().unwrap()))?;",
        wrong: "team.batch(|batch| std::thread::scope(|s| s.spawn(|| batch.flush()).join().unwrap()))?;"
    }
    a_job_over_ranks_that_nobody_vouches_for {
        right: "let _ = |ranks: &farside::raw::Team| unsafe { farside::Job::over(ranks) };",
        wrong: "let _ = |ranks: &farside::raw::Team| farside::Job::over(ranks);"
    }
    a_team_of_ranks_that_nobody_vouches_for {
        right: "let _ = |ranks: &farside::raw::Team| unsafe { farside::raw::Team::new(ranks) };",
        wrong: "let _ = |ranks: &farside::raw::Team| farside::raw::Team::new(ranks);"
    }
    a_process_whose_identity_is_made_up {
        right: "let _ = unsafe { farside_shm::Peer::meet(farside::Zeroable::zeroed(), 0) };",
        wrong: "let _ = farside_shm::Peer::meet(farside::Zeroable::zeroed(), 0);"
    }
    a_group_whose_place_is_made_up {
        right: "let _ = |members| unsafe { farside_shm::Group::join(members, 0, 1, Default::default()) };",
        wrong: "let _ = |members| farside_shm::Group::join(members, 0, 1, Default::default());"
    }
    locks_whose_place_is_made_up {
        right: "let _ = |group| unsafe { farside_shm::PartLock::all(group, Default::default()) };",
        wrong: "let _ = |group| farside_shm::PartLock::all(group, Default::default());"
    }
    an_element_with_invalid_bit_patterns {
        right: "job.allocate::<farside::Bool>(1)?;",
        wrong: "job.allocate::<bool>(1)?;"
    }
}
