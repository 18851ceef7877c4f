// The graph, program, version and page of the list on show are in the address's fragment, so a view can be linked to.

export const chosen = (what) => new URLSearchParams(location.hash.slice(1)).get(what);

/** It stays on the same page of the list, unless the choice names another. */
export const linkTo = (choice) =>
  `#${new URLSearchParams(Object.entries({ after: chosen("after"), ...choice }).filter(([, value]) => value))}`;
