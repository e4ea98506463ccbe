/* Finds a thread's share of the lines, as `tiling.py` has planned it.

   With COLUMNS, a pack lies across WIDTH adjacent lines. Otherwise each line is a row, and a pack
   lies along it. Either way, a step is one pack further along. */
#if COLUMNS
#define LINES WIDTH
#define LINE_OF(lane) (lane)
#define STEP 1
#else
#define LINES 1
#define LINE_OF(lane) 0
#define STEP WIDTH
#endif
#define EACH_LINE UNROLLED for (int line = 0; line < LINES; ++line)

#define ACROSS ((int)c->arguments.across)
#define DEPTH (1 << (int)c->arguments.along)

typedef struct {
    /* This thread's place behind the others of its team, and its number of lines. */
    int rank, lines;
    index_t outer, part, column;
    /* The part's places along the line, the position of place 0, and that between two places. */
    index_t first, end, base, pitch;
    bool aligned;
} Share;

INLINE Share share_of(const Context *c, index_t team) {
    const index_t blocks = COLUMNS ? (index_t)c->arguments.blocks : 1;
    const index_t parts = (index_t)c->arguments.parts, length = (index_t)c->arguments.length;
    const index_t places = (index_t)c->arguments.span * DEPTH * STEP;
    Share s;
    s.rank = THREAD >> ACROSS & (DEPTH - 1);
    s.pitch = COLUMNS ? (index_t)c->arguments.inner : 1;
    s.column = COLUMNS ? ((team % blocks << ACROSS) + (THREAD & ((1 << ACROSS) - 1))) * WIDTH : 0;
    s.part = team / blocks % parts;
    s.outer = team / blocks / parts;
    s.lines = team < c->arguments.teams && s.column < s.pitch ? (int)min(s.pitch - s.column, (index_t)LINES) : 0;
    s.first = s.part * places;
    s.end = s.lines ? s.first + min(places, length - s.first) : s.first;
    s.base = s.lines ? s.outer * length * s.pitch + s.column : 0;
    s.aligned = is_aligned(c) && (COLUMNS ? s.pitch : s.base) % WIDTH == 0;
    return s;
}

#define POSITION(s, place) ((s).base + (place) * (s).pitch)
#define PART_TOTAL(s, part, line) \
    (((s).outer * (index_t)c->arguments.parts + (part)) * (s).pitch + (s).column + (line))

INLINE int lanes_in(Share s, index_t place) {
    return place >= s.end ? 0 : COLUMNS ? s.lines : (int)min(s.end - place, (index_t)WIDTH);
}

/* A CPU's work-item runs its teams in turn. A GPU's threads each belong to one, and all of them
   go on to the barriers. */
#if GROUP_SIZE == 1
#define EACH_TEAM                                           \
    for (index_t team = (index_t)(GROUP * c->arguments.batch); \
         team < min((GROUP + 1) * c->arguments.batch, c->arguments.teams); ++team)
#else
#define EACH_TEAM \
    const index_t team = (index_t)(GROUP * c->arguments.batch) + (THREAD >> (ACROSS + (int)c->arguments.along));
#endif
