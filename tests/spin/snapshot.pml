/* The argument of model/checkpoint/store/snapshot.cc: a reader whose two listings agree, with one
 * generation before and after them, has seen the committed saves as they were in between. And
 * one listing is enough to show a new save the latest commit, or a later one.
 *
 * Two jobs commit and prune while one reader looks. Any of them may stall anywhere, for ever too,
 * which is also how a process dies. Sets of saves are bit masks, and a higher bit is a later commit.
 *
 * With OBJECTS the generation is a key, and otherwise the size of a file. The other switches each
 * take one part of the protocol away, and Spin must then find a wrong answer. */

#ifndef SAVES
#define SAVES 3 /* Up to 4. */
#endif
#define ALL ((1 << SAVES) - 1)

byte committed = 1;
byte commits = 1;
byte generation;
byte last_token;
byte late_token; /* Of a put that has timed out, and is still on its way. */

/* No snapshot: each name is looked at once, at a moment of its own, in any order. */
inline list(seen) {
  d_step { seen = 0; unread = ALL }
  do
  :: d_step { unread & 1 -> seen = seen | committed & 1; unread = unread & ~1 }
  :: d_step { unread & 2 -> seen = seen | committed & 2; unread = unread & ~2 }
  :: d_step { unread & 4 -> seen = seen | committed & 4; unread = unread & ~4 }
  :: d_step { unread & 8 -> seen = seen | committed & 8; unread = unread & ~8 }
  :: unread == 0 -> break
  od;
  skip
}

inline advance() {
#if defined(NO_GENERATION)
  skip
#elif defined(OBJECTS)
  d_step { last_token++; own = last_token }
  if
  :: atomic {
       late_token == 0 && last_token == 1 -> late_token = own;
#ifndef RETRY_WITH_SAME_TOKEN
       last_token++; own = last_token
#endif
     }
  :: skip
  fi;
  d_step { generation = own; own = 0 }
#else
  /* An NFS client appends at the size that it last saw, so two appends may add only one byte. */
  own = generation;
  d_step { generation = (generation > own -> generation : own + 1); own = 0 }
#endif
}

active [2] proctype job() {
  byte seen, own;
end:
  do
  :: d_step { commits < SAVES -> committed = committed | 1 << commits; commits++ }
#ifdef ADVANCE_BEFORE_LISTING
    advance();
#endif
    seen = (1 << commits) - 1; /* All that any listing could have shown by its end. */
#if !defined(ADVANCE_BEFORE_LISTING) && !defined(ADVANCE_AFTER_RETIRING)
    advance();
#endif
    /* Whatever the policy, it retires only saves that it has seen, with a later one. */
    do
    :: d_step { seen & 1 && seen >= 2 -> committed = committed & ~1; seen = seen & ~1 }
    :: d_step { seen & 2 && seen >= 4 -> committed = committed & ~2; seen = seen & ~2 }
    :: d_step { seen & 4 && seen >= 8 -> committed = committed & ~4; seen = seen & ~4 }
    :: seen = 0; break
    od;
#ifdef ADVANCE_AFTER_RETIRING
    advance();
#endif
  od
}

#ifdef OBJECTS
active proctype network() {
end:
  d_step { late_token != 0 -> generation = late_token; late_token = 0 }
}
#endif

active proctype reader() {
  byte unread, before, latest, first, second, truth;
  d_step { before = generation; latest = 1 << (commits - 1) }
  list(first);
  d_step { assert(generation != before || first >= latest); latest = 0 }
  truth = committed; /* Any moment between the listings. */
#ifdef ONE_LISTING
  second = first;
#else
  list(second);
#endif
  if
  :: generation == before && first == second -> assert(first == truth && first != 0)
  :: else
  fi
}
