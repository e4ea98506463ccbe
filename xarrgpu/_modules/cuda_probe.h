/* Follows a user's text. The mangled name of `xg_report<XgFactsOf<T>>` then spells out what T is.
   Every name has a prefix, since the user's macros apply here too. */
namespace xarrgpu_probe {

template <int xg_n, class... xg_types> struct XgNth;
template <class xg_first, class... xg_rest> struct XgNth<0, xg_first, xg_rest...> {
    typedef xg_first xg_type;
};
template <int xg_n, class xg_first, class... xg_rest>
struct XgNth<xg_n, xg_first, xg_rest...> : XgNth<xg_n - 1, xg_rest...> {};

template <int xg_n, class xg_kernel> struct XgNthParameter;
template <int xg_n, class... xg_types>
struct XgNthParameter<xg_n, void (*)(xg_types...)> : XgNth<xg_n, xg_types...> {};

/* Zero for `void`, and for a struct that is only declared. */
template <class xg_t, class = char> struct XgExtent {
    static const int xg_size = 0, xg_alignment = 1;
};
template <class xg_t> struct XgExtent<xg_t, decltype(char(sizeof(xg_t)))> {
    static const int xg_size = sizeof(xg_t), xg_alignment = alignof(xg_t);
};

/* Pointers, constness, bytes, alignment, whether it is an enum, a variable's bytes, the type. */
template <int, int, int, int, int, int, class> struct XgFacts {};

template <class xg_t, int xg_pointers, int xg_const, int xg_whole> struct XgPeel {
    typedef XgFacts<xg_pointers, xg_const, XgExtent<xg_t>::xg_size, XgExtent<xg_t>::xg_alignment,
                    __is_enum(xg_t), xg_whole, xg_t> xg_type;
};
#define XARRGPU_PEEL(pattern, pointers, is_const, ...)                    \
    template <class xg_t, int xg_p, int xg_c, int xg_whole __VA_ARGS__>   \
    struct XgPeel<pattern, xg_p, xg_c, xg_whole> : XgPeel<xg_t, pointers, is_const, xg_whole> {};
XARRGPU_PEEL(xg_t *, xg_p + 1, 0, )
XARRGPU_PEEL(xg_t *__restrict__, xg_p + 1, 0, )
XARRGPU_PEEL(const xg_t, xg_p, 1, )
XARRGPU_PEEL(volatile xg_t, xg_p, xg_c, )
XARRGPU_PEEL(const volatile xg_t, xg_p, 1, )
XARRGPU_PEEL(xg_t[xg_n], xg_p, xg_c, , decltype(sizeof 0) xg_n)
XARRGPU_PEEL(const xg_t[xg_n], xg_p, 1, , decltype(sizeof 0) xg_n)
XARRGPU_PEEL(volatile xg_t[xg_n], xg_p, xg_c, , decltype(sizeof 0) xg_n)
XARRGPU_PEEL(const volatile xg_t[xg_n], xg_p, 1, , decltype(sizeof 0) xg_n)
/* A reference counts as two pointers, since neither can be passed. */
XARRGPU_PEEL(xg_t &, xg_p + 2, 0, )

template <class xg_t>
using XgFactsOf = typename XgPeel<xg_t, 0, 0, XgExtent<xg_t>::xg_size>::xg_type;
template <int xg_n, class xg_kernel>
using XgParameterFacts = XgFactsOf<typename XgNthParameter<xg_n, xg_kernel>::xg_type>;

template <class> __device__ char xg_report;

}
