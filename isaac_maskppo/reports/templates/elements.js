// Finds, makes and fills the page's elements.
const byId = (id) => document.getElementById(id);

function add(parent, tag, text) {
  const element = parent.appendChild(document.createElement(tag));
  if (text !== undefined) element.textContent = text;
  return element;
}

// Never "-0.00".
const fixed = (number, digits) => number.toFixed(digits).replace(/^-(?=[0.]*$)/, "");

// Two decimals, or two figures of a number that is too small for that.
const brief = (number) => (number && Math.abs(number) < 0.01 ? number.toPrecision(2) : fixed(number, 2));
